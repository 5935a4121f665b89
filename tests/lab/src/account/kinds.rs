//! The resource types and properties that the lab knows. It refuses all others.

use serde_json::Value;

use crate::{
    error::{Error, Result},
    json::{Loose, among},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    AccessEntry,
    Addon,
    Address,
    Alias,
    Balancer,
    Bucket,
    BucketPolicy,
    ClassicBalancer,
    Cluster,
    Export,
    FileSystem,
    Gateway,
    GatewayAttachment,
    Group,
    Handle,
    HostedZone,
    Image,
    Ingress,
    Interface,
    Key,
    KeyPair,
    LaunchTemplate,
    Listener,
    LogGroup,
    LogStream,
    MountTarget,
    Nat,
    NoOffering,
    OidcProvider,
    Policy,
    Profile,
    Quota,
    Record,
    Role,
    RolePolicy,
    Route,
    RouteTable,
    RouteTableAssociation,
    SecurityGroup,
    SpotPrice,
    Subnet,
    TargetGroup,
    User,
    Volume,
    Vpc,
    VpcEndpoint,
}

/// Lists of names are separated by spaces.
pub struct Schema {
    pub kind: Kind,
    pub name: &'static str,
    pub required: &'static str,
    /// A change to one of these replaces the resource.
    pub fixed: &'static str,
    pub mutable: &'static str,
    pub attributes: &'static str,
}

const fn schema(kind: Kind, name: &'static str, [required, fixed, mutable, attributes]: [&'static str; 4]) -> Schema {
    Schema { kind, name, required, fixed, mutable, attributes }
}

#[rustfmt::skip]
const SCHEMAS: &[Schema] = &[
    // Required, fixed, mutable, attributes.
    schema(Kind::Bucket, "AWS::S3::Bucket", ["", "BucketName",
        "BucketEncryption PublicAccessBlockConfiguration OwnershipControls VersioningConfiguration LifecycleConfiguration Tags", "Arn"]),
    schema(Kind::Handle, "AWS::CloudFormation::WaitConditionHandle", ["", "", "", ""]),
    schema(Kind::Key, "AWS::KMS::Key", ["", "", "Description EnableKeyRotation KeyPolicy PendingWindowInDays Tags", "Arn KeyId"]),
    schema(Kind::Alias, "AWS::KMS::Alias", ["AliasName TargetKeyId", "AliasName", "TargetKeyId", ""]),
    schema(Kind::Vpc, "AWS::EC2::VPC", ["CidrBlock", "CidrBlock",
        "EnableDnsHostnames EnableDnsSupport InstanceTenancy Tags", "VpcId CidrBlock"]),
    schema(Kind::Subnet, "AWS::EC2::Subnet", ["VpcId CidrBlock AvailabilityZone", "VpcId CidrBlock AvailabilityZone",
        "MapPublicIpOnLaunch Tags", "SubnetId AvailabilityZone"]),
    schema(Kind::Gateway, "AWS::EC2::InternetGateway", ["", "", "Tags", "InternetGatewayId"]),
    schema(Kind::GatewayAttachment, "AWS::EC2::VPCGatewayAttachment", ["VpcId InternetGatewayId", "VpcId", "InternetGatewayId", ""]),
    schema(Kind::RouteTable, "AWS::EC2::RouteTable", ["VpcId", "VpcId", "Tags", "RouteTableId"]),
    schema(Kind::Route, "AWS::EC2::Route", ["RouteTableId DestinationCidrBlock", "RouteTableId DestinationCidrBlock",
        "GatewayId NatGatewayId", ""]),
    schema(Kind::RouteTableAssociation, "AWS::EC2::SubnetRouteTableAssociation", ["RouteTableId SubnetId", "RouteTableId SubnetId", "", "Id"]),
    schema(Kind::VpcEndpoint, "AWS::EC2::VPCEndpoint", ["VpcId ServiceName", "VpcId ServiceName VpcEndpointType", "RouteTableIds", "Id"]),
    schema(Kind::Nat, "AWS::EC2::NatGateway", ["AllocationId SubnetId", "AllocationId SubnetId", "Tags", "NatGatewayId"]),
    schema(Kind::Address, "AWS::EC2::EIP", ["", "", "Domain Tags", "AllocationId PublicIp"]),
    schema(Kind::SecurityGroup, "AWS::EC2::SecurityGroup", ["GroupDescription VpcId", "GroupDescription GroupName VpcId",
        "SecurityGroupIngress Tags", "GroupId VpcId"]),
    schema(Kind::Ingress, "AWS::EC2::SecurityGroupIngress", ["GroupId IpProtocol",
        "GroupId IpProtocol FromPort ToPort CidrIp SourceSecurityGroupId", "Description", "Id"]),
    schema(Kind::Volume, "AWS::EC2::Volume", ["AvailabilityZone Size", "",
        "AvailabilityZone Encrypted KmsKeyId Size VolumeType Iops Throughput Tags", "VolumeId"]),
    schema(Kind::Interface, "AWS::EC2::NetworkInterface", ["SubnetId", "SubnetId PrivateIpAddress",
        "Description GroupSet Tags", "Id PrimaryPrivateIpAddress"]),
    schema(Kind::LaunchTemplate, "AWS::EC2::LaunchTemplate", ["LaunchTemplateData", "LaunchTemplateName",
        "LaunchTemplateData TagSpecifications", "LaunchTemplateId LatestVersionNumber"]),
    schema(Kind::Role, "AWS::IAM::Role", ["AssumeRolePolicyDocument", "RoleName Path",
        "AssumeRolePolicyDocument Description ManagedPolicyArns Policies Tags", "Arn RoleId"]),
    schema(Kind::RolePolicy, "AWS::IAM::RolePolicy", ["RoleName PolicyName PolicyDocument", "RoleName PolicyName", "PolicyDocument", ""]),
    schema(Kind::RolePolicy, "AWS::IAM::Policy", ["Roles PolicyName PolicyDocument", "", "Roles PolicyName PolicyDocument", ""]),
    schema(Kind::OidcProvider, "AWS::IAM::OIDCProvider", ["Url", "Url", "ClientIdList ThumbprintList Tags", "Arn"]),
    schema(Kind::Profile, "AWS::IAM::InstanceProfile", ["Roles", "InstanceProfileName Path", "Roles", "Arn"]),
    schema(Kind::Group, "AWS::AutoScaling::AutoScalingGroup", ["MinSize MaxSize VPCZoneIdentifier", "AutoScalingGroupName",
        "MinSize MaxSize DesiredCapacity LaunchTemplate VPCZoneIdentifier TargetGroupARNs HealthCheckType HealthCheckGracePeriod \
         MixedInstancesPolicy CapacityRebalance LoadBalancerNames LifecycleHookSpecificationList Tags", ""]),
    schema(Kind::Balancer, "AWS::ElasticLoadBalancingV2::LoadBalancer", ["Type Subnets", "Name Type Scheme",
        "Subnets SecurityGroups LoadBalancerAttributes Tags", "DNSName CanonicalHostedZoneID LoadBalancerArn"]),
    schema(Kind::TargetGroup, "AWS::ElasticLoadBalancingV2::TargetGroup", ["Port Protocol VpcId", "Name Port Protocol VpcId TargetType",
        "HealthCheckEnabled HealthCheckProtocol HealthCheckPort HealthCheckPath HealthCheckIntervalSeconds HealthCheckTimeoutSeconds \
         HealthyThresholdCount UnhealthyThresholdCount TargetGroupAttributes Tags", "TargetGroupArn"]),
    schema(Kind::Listener, "AWS::ElasticLoadBalancingV2::Listener", ["LoadBalancerArn Port Protocol DefaultActions", "LoadBalancerArn",
        "Port Protocol DefaultActions", "ListenerArn"]),
    schema(Kind::Record, "AWS::Route53::RecordSet", ["Name Type", "HostedZoneId HostedZoneName Name",
        "Type TTL ResourceRecords AliasTarget Comment", ""]),
    schema(Kind::HostedZone, "AWS::Route53::HostedZone", ["Name", "Name", "VPCs HostedZoneConfig HostedZoneTags", "Id"]),
    schema(Kind::LogGroup, "AWS::Logs::LogGroup", ["", "LogGroupName", "RetentionInDays Tags", "Arn"]),
    schema(Kind::MountTarget, "AWS::EFS::MountTarget", ["FileSystemId SubnetId SecurityGroups", "FileSystemId SubnetId", "SecurityGroups", "Id"]),
    schema(Kind::BucketPolicy, "AWS::S3::BucketPolicy", ["Bucket PolicyDocument", "Bucket", "PolicyDocument", ""]),
    schema(Kind::Cluster, "AWS::EKS::Cluster", ["RoleArn ResourcesVpcConfig", "Name RoleArn KubernetesNetworkConfig BootstrapSelfManagedAddons",
        "Version ResourcesVpcConfig AccessConfig Tags", "Arn Endpoint CertificateAuthorityData ClusterSecurityGroupId OpenIdConnectIssuerUrl"]),
    schema(Kind::AccessEntry, "AWS::EKS::AccessEntry", ["ClusterName PrincipalArn", "ClusterName PrincipalArn Type",
        "Username KubernetesGroups AccessPolicies Tags", ""]),
    schema(Kind::Addon, "AWS::EKS::Addon", ["ClusterName AddonName", "ClusterName AddonName",
        "AddonVersion ConfigurationValues ResolveConflicts PreserveOnDelete Tags", ""]),
];

/// The keys of nested objects, by the property that holds them, after its own holder if need be. Any other property is taken whole.
#[rustfmt::skip]
const NESTED: &[(&str, &str)] = &[
    ("Tags", "Key Value PropagateAtLaunch"),
    ("LaunchTemplateData", "ImageId InstanceType KeyName UserData IamInstanceProfile SecurityGroupIds NetworkInterfaces \
        BlockDeviceMappings MetadataOptions TagSpecifications Placement"),
    ("Placement", "Tenancy"),
    ("MixedInstancesPolicy", "LaunchTemplate InstancesDistribution"),
    ("MixedInstancesPolicy.LaunchTemplate", "LaunchTemplateSpecification Overrides"),
    ("LaunchTemplateSpecification", "LaunchTemplateId Version"),
    ("Overrides", "InstanceType WeightedCapacity"),
    ("InstancesDistribution", "OnDemandAllocationStrategy OnDemandBaseCapacity OnDemandPercentageAboveBaseCapacity \
        SpotAllocationStrategy SpotInstancePools SpotMaxPrice"),
    ("VPCs", "VPCId VPCRegion"),
    ("HostedZoneConfig", "Comment"),
    ("HostedZoneTags", "Key Value"),
    ("ResourcesVpcConfig", "SubnetIds SecurityGroupIds EndpointPrivateAccess EndpointPublicAccess PublicAccessCidrs"),
    ("KubernetesNetworkConfig", "ServiceIpv4Cidr"),
    ("AccessConfig", "AuthenticationMode BootstrapClusterCreatorAdminPermissions"),
    ("AccessPolicies", "PolicyArn AccessScope"),
    ("AccessScope", "Type"),
    ("BucketEncryption", "ServerSideEncryptionConfiguration"),
    ("ServerSideEncryptionConfiguration", "ServerSideEncryptionByDefault"),
    ("ServerSideEncryptionByDefault", "SSEAlgorithm"),
    ("PublicAccessBlockConfiguration", "BlockPublicAcls BlockPublicPolicy IgnorePublicAcls RestrictPublicBuckets"),
    ("VersioningConfiguration", "Status"),
    ("LifecycleConfiguration", "Rules"),
    ("LifecycleConfiguration.Rules", "Id Status Prefix ExpirationInDays ExpiredObjectDeleteMarker NoncurrentVersionExpiration \
        AbortIncompleteMultipartUpload"),
    ("NoncurrentVersionExpiration", "NoncurrentDays NewerNoncurrentVersions"),
    ("AbortIncompleteMultipartUpload", "DaysAfterInitiation"),
    ("LifecycleHookSpecificationList", "LifecycleHookName LifecycleTransition HeartbeatTimeout DefaultResult"),
    ("IamInstanceProfile", "Arn Name"),
    ("NetworkInterfaces", "DeviceIndex Groups AssociatePublicIpAddress DeleteOnTermination"),
    ("BlockDeviceMappings", "DeviceName Ebs"),
    ("Ebs", "VolumeSize VolumeType Iops Throughput Encrypted KmsKeyId DeleteOnTermination"),
    ("MetadataOptions", "HttpTokens HttpEndpoint HttpPutResponseHopLimit"),
    ("TagSpecifications", "ResourceType Tags"),
    ("LaunchTemplate", "LaunchTemplateId Version"),
    ("SecurityGroupIngress", "IpProtocol FromPort ToPort CidrIp SourceSecurityGroupId Description"),
    ("Policies", "PolicyName PolicyDocument"),
    ("DefaultActions", "Type TargetGroupArn"),
    ("AliasTarget", "DNSName HostedZoneId EvaluateTargetHealth"),
    ("LoadBalancerAttributes", "Key Value"),
    ("TargetGroupAttributes", "Key Value"),
    ("CreationPolicy", "ResourceSignal AutoScalingCreationPolicy"),
    ("ResourceSignal", "Count Timeout"),
    ("AutoScalingCreationPolicy", "MinSuccessfulInstancesPercent"),
    ("UpdatePolicy", "AutoScalingRollingUpdate"),
    ("AutoScalingRollingUpdate", "MaxBatchSize MinInstancesInService MinSuccessfulInstancesPercent PauseTime \
        WaitOnResourceSignals SuspendProcesses"),
];

/// The properties that name another resource.
const REFERENCES: &[(Kind, &str)] = &[
    (Kind::Address, "AllocationId"),
    (Kind::Balancer, "LoadBalancerArn"),
    (Kind::Bucket, "Bucket"),
    (Kind::ClassicBalancer, "LoadBalancerNames"),
    (Kind::Cluster, "ClusterName"),
    (Kind::FileSystem, "FileSystemId"),
    (Kind::Gateway, "InternetGatewayId GatewayId"),
    (Kind::Image, "ImageId"),
    (Kind::KeyPair, "KeyName"),
    (Kind::LaunchTemplate, "LaunchTemplateId"),
    (Kind::Nat, "NatGatewayId"),
    (Kind::Role, "Roles"),
    (Kind::RouteTable, "RouteTableId RouteTableIds"),
    (Kind::SecurityGroup, "GroupId SourceSecurityGroupId GroupSet Groups SecurityGroups SecurityGroupIds"),
    (Kind::Subnet, "SubnetId SubnetIds Subnets VPCZoneIdentifier"),
    (Kind::TargetGroup, "TargetGroupArn TargetGroupARNs"),
    (Kind::Vpc, "VpcId VPCId"),
];

impl Schema {
    pub fn named(name: &str) -> Result<&'static Self> {
        let found = SCHEMAS.iter().find(|schema| schema.name == name);
        found.ok_or_else(|| Error::unknown(format!("the resource type {name}")))
    }

    pub fn check(&self, properties: &Value) -> Result<()> {
        for (name, value) in properties.entries() {
            if !among(self.fixed, name) && !among(self.mutable, name) {
                return Err(Error::unknown(format!("the property {name} of {}", self.name)));
            }
            check_nested(name, value)?;
        }
        match self.required.split_whitespace().find(|name| properties[name].is_null()) {
            Some(name) => Err(Error::invalid(format!("{} needs the property {name}", self.name))),
            None => Ok(()),
        }
    }
}

pub fn check_nested(name: &str, value: &Value) -> Result<()> {
    let (path, name) = (name, name.rsplit('.').next().unwrap_or_default());
    let known = |name: &str| NESTED.iter().find(|(holder, _)| *holder == name);
    let Some((_, known)) = known(path).or(known(name)) else { return Ok(()) };
    for (key, inner) in value.items().iter().flat_map(Loose::entries) {
        if !among(known, key) {
            return Err(Error::unknown(format!("the property {name}.{key}")));
        }
        check_nested(&format!("{name}.{key}"), inner)?;
    }
    Ok(())
}

/// Every resource that these properties name.
pub fn references(properties: &Value) -> Vec<(Kind, &str)> {
    let mut found = Vec::new();
    for (name, value) in properties.items().iter().flat_map(Loose::entries) {
        match REFERENCES.iter().find(|(_, names)| among(names, name)) {
            Some((kind, _)) => found.extend(value.texts().map(|id| (*kind, id))),
            None => found.extend(references(value)),
        }
    }
    found
}

impl Kind {
    /// The start of an EC2 id.
    pub fn prefix(self) -> Option<&'static str> {
        Some(match self {
            Self::Address => "eipalloc",
            Self::FileSystem => "fs",
            Self::Gateway => "igw",
            Self::GatewayAttachment => "igw-attach",
            Self::Image => "ami",
            Self::Ingress => "sgr",
            Self::Interface => "eni",
            Self::LaunchTemplate => "lt",
            Self::MountTarget => "fsmt",
            Self::Nat => "nat",
            Self::Route => "route",
            Self::RouteTable => "rtb",
            Self::RouteTableAssociation => "rtbassoc",
            Self::SecurityGroup => "sg",
            Self::Subnet => "subnet",
            Self::Volume => "vol",
            Self::Vpc => "vpc",
            Self::VpcEndpoint => "vpce",
            _ => return None,
        })
    }

    pub fn not_found(self, id: &str) -> Error {
        let code = match self {
            Self::Address => "InvalidAllocationID.NotFound",
            Self::Bucket => "NoSuchBucket",
            Self::Gateway => "InvalidInternetGatewayID.NotFound",
            Self::HostedZone => "NoSuchHostedZone",
            Self::Image => "InvalidAMIID.NotFound",
            Self::Interface => "InvalidNetworkInterfaceID.NotFound",
            Self::Key => "NotFoundException",
            Self::KeyPair => "InvalidKeyPair.NotFound",
            Self::Nat => "NatGatewayNotFound",
            Self::RouteTable => "InvalidRouteTableID.NotFound",
            Self::SecurityGroup => "InvalidGroup.NotFound",
            Self::Subnet => "InvalidSubnetID.NotFound",
            Self::TargetGroup => "TargetGroupNotFound",
            Self::Volume => "InvalidVolume.NotFound",
            Self::Vpc => "InvalidVpcID.NotFound",
            Self::Cluster | Self::LogGroup | Self::LogStream => "ResourceNotFoundException",
            Self::Policy | Self::Profile | Self::Role | Self::User => "NoSuchEntity",
            _ => "ValidationError",
        };
        let is_404 = self == Self::Cluster || code.starts_with("NoSuch");
        Error::new(code, format!("The {self:?} '{id}' does not exist")).status(if is_404 { 404 } else { 400 })
    }
}
