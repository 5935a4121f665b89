//! Every key of kube-aws v0.9.0 to v0.16.4, and what becomes of it.

use self::Rule::*;
use super::{Verdict, values};
use crate::read::tree::Node;

pub enum Rule {
    /// The native file has the same key, with the same meaning.
    Carry,
    /// The native file has it under this path, from the enclosing map.
    Move(&'static str),
    /// The function writes the value's new form into the enclosing map.
    Rewrite(fn(&Node, &mut Node) -> Verdict),
    /// A map that keeps its name.
    Within(&'static Table),
    /// A map whose keys go into the enclosing one.
    Inline(&'static Table),
    /// A list of maps that keeps its name.
    Each(&'static Table),
    /// Its meaning depends on other keys, so `implied` gives the verdict.
    Implied,
    Obsolete(&'static str),
    /// A warning that says what berth does instead, unless the key is off.
    Replaced(&'static str),
    /// An error, unless the key is off.
    Unsupported(&'static str),
    /// An error, unless the key is empty or has one of these values.
    Only(&'static [&'static str], &'static str),
}

/// Key names, separated by spaces, and their rule. `*` stands for any name.
type Rows = &'static [(&'static str, Rule)];

pub struct Table {
    /// Whether kube-aws refused unknown keys here.
    pub is_strict: bool,
    /// The first row that names a key applies.
    rows: &'static [Rows],
}

impl Table {
    fn rules(&self) -> impl Iterator<Item = (&'static str, &'static Rule)> {
        let rows = self.rows.iter().copied().flatten();
        rows.flat_map(|(names, rule)| names.split_whitespace().map(move |name| (name, rule)))
    }

    pub fn find(&self, key: &str) -> Option<&'static Rule> {
        self.rules().find(|(name, _)| [key, "*"].contains(name)).map(|(_, rule)| rule)
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.rules().map(|(name, _)| name)
    }
}

const fn strict(rows: &'static [Rows]) -> Table {
    Table { is_strict: true, rows }
}

const fn lax(rows: &'static [Rows]) -> Table {
    Table { is_strict: false, rows }
}

const CONTAINER_LINUX: Rule = Obsolete("it is for Container Linux, which ended in 2020");
const INERT: Rule = Obsolete("it had no effect in kube-aws");
const ALWAYS_ON: Rule = Obsolete("this is always on");
/// For what kube-aws installed unasked, so that to spell out a default is no error.
const ADD_ON: Rule = Replaced("berth installs no add-ons: apply this one yourself");
const TENANCY: Rule = Only(&["default"], "dedicated tenancy");
const SPOT: Rule = Unsupported("spot instances");
const IAM: Rule = Unsupported("existing or extended IAM roles");
const SECURITY_GROUPS: Rule = Unsupported("extra security groups");
const AUTOSCALER: Rule = Unsupported("the cluster autoscaler");
const REFERENCES: Rule = Unsupported("references to other stacks (give the id itself)");
const EPHEMERAL: Rule = Unsupported("etcd data on instance store");
const ENCRYPTED: Rule = Obsolete("every disk is encrypted");

pub static TOP: Table = strict(&[CLUSTER, INHERITED, OLD_SPELLINGS]);

#[rustfmt::skip]
const CLUSTER: Rows = &[
    ("clusterName region s3URI kmsKeyArn keyName sshAccessAllowedSourceCIDRs stackTags vpcCIDR podCIDR serviceCIDR \
      dnsServiceIP", Carry),
    ("kubernetesVersion", Rewrite(values::kubernetes_version)),
    ("vpc internetGateway", Within(&REFERENCE)),
    ("subnets", Each(&SUBNET)),
    ("apiEndpoints", Each(&ENDPOINT)),
    ("controller", Within(&CONTROLLER)),
    ("etcd", Within(&ETCD)),
    ("worker", Within(&WORKER)),
    ("kubelet", Inline(&lax(&[KUBELET]))),
    ("kubeProxy", Within(&KUBE_PROXY)),
    ("kubernetes", Inline(&KUBERNETES)),
    ("addons", Inline(&ADDONS)),
    ("experimental", Inline(&strict(&[EXPERIMENTAL_AT_TOP, EXPERIMENTAL]))),
    ("availabilityZone instanceCIDR externalDNSName hostedZoneId recordSetTTL", Implied),
    ("adminAPIEndpointName", Obsolete("there is one endpoint")),
    ("manageCertificates", Only(&["true"], "certificates from another PKI")),
    ("tlsCADurationDays", Only(&["3650"], "another lifetime for CAs than 3650 days")),
    ("tlsCertDurationDays", Obsolete("nodes make their own certificates")),
    ("cloudformation", Unsupported("service roles or other stack names")),
    ("cloudFormationStreaming", ALWAYS_ON),
    ("sharedPersistentVolume", Unsupported("EFS")),
    ("kubeSystemNamespaceLabels", Replaced("berth does not label kube-system: use kubectl label")),
    ("kubernetesDashboard", ADD_ON),
    ("customApiServerSettings", Unsupported("extra names in the API server's certificate")),
    ("openICMP", Replaced("ICMP is open between Kubernetes nodes only")),
];

/// Top-level keys that a pool may repeat, and that get the same verdict there.
#[rustfmt::skip]
const INHERITED: Rows = &[
    ("amiId", Replaced("a kube-aws image is Container Linux or Flatcar, so Ubuntu 24.04 is used: --set amiId=ID chooses another")),
    ("releaseChannel disableContainerLinuxAutomaticUpdates hostOS", CONTAINER_LINUX),
    ("containerRuntime", Obsolete("the runtime is containerd")),
    ("sshAuthorizedKeys", Unsupported("SSH keys besides keyName")),
    ("waitSignal", Inline(&WAIT_SIGNAL)),
    ("elasticFileSystemId", Unsupported("EFS")),
    ("kubeDns", ADD_ON),
    ("useCalico", Unsupported("installing Calico")),
    ("cloudWatchLogging", Unsupported("logging to CloudWatch")),
    ("amazonSsmAgent", Unsupported("installing the SSM agent")),
    ("kubeResourcesAutosave", Unsupported("saving API objects to S3")),
    ("customSettings", Obsolete("only hand-edited templates read it, and berth reads none")),
    ("kubeAwsPlugins", Inline(&PLUGINS)),
    ("hyperkubeImage awsCliImage pauseImage flannelImage calicoCtlImage calicoCniImage journaldCloudWatchLogsImage \
      calicoNodeImage calicoKubeControllersImage clusterAutoscalerImage clusterProportionalAutoscalerImage coreDnsImage \
      kube2iamImage kubeDnsImage kubeDnsMasqImage dnsMasqMetricsImage metricsServerImage addonResizerImage \
      kubernetesDashboardImage kubeReschedulerImage execHealthzImage helmImage tillerImage heapsterImage \
      hyperkubeImageRepo awsCliImageRepo awsCliTag kubeDashboardImage calicoPolicyControllerImage kiamImage dexImage",
      Obsolete("berth runs binaries, and none of kube-aws's images")),
];

#[rustfmt::skip]
const OLD_SPELLINGS: Rows = &[
    ("vpcId", Move("vpc.id")),
    ("internetGatewayId", Move("internetGateway.id")),
    ("controllerCount", Move("controller.count")),
    ("controllerInstanceType", Move("controller.instanceType")),
    ("controllerCreateTimeout", Move("controller.createTimeout")),
    ("controllerRootVolumeSize", Move("controller.rootVolume.size")),
    ("controllerRootVolumeType", Move("controller.rootVolume.type")),
    ("controllerRootVolumeIOPS", Move("controller.rootVolume.iops")),
    ("etcdCount", Move("etcd.count")),
    ("etcdInstanceType", Move("etcd.instanceType")),
    ("etcdRootVolumeSize", Move("etcd.rootVolume.size")),
    ("etcdRootVolumeType", Move("etcd.rootVolume.type")),
    ("etcdRootVolumeIOPS", Move("etcd.rootVolume.iops")),
    ("etcdDataVolumeSize", Move("etcd.dataVolume.size")),
    ("etcdDataVolumeType", Move("etcd.dataVolume.type")),
    ("etcdDataVolumeIOPS", Move("etcd.dataVolume.iops")),
    ("etcdDataVolumeEphemeral etcdDataVolumEphemeral", EPHEMERAL),
    ("etcdDataVolumeEncrypted", ENCRYPTED),
    ("controllerTenancy etcdTenancy workerTenancy", TENANCY),
    ("workerCount workerInstanceType workerCreateTimeout workerRootVolumeSize workerRootVolumeType workerRootVolumeIOPS \
      routeTableId mapPublicIPs createRecordSet", Implied),
    ("workerSpotPrice", SPOT),
    ("workerSecurityGroupIds", SECURITY_GROUPS),
    ("workerTopologyPrivate eipAllocationIDs", INERT),
    ("hostedZone", Unsupported("a zone given by name (use hostedZoneId)")),
    ("nodePoolName etcdEndpoints", Unsupported("separate pool files (move the pool to worker.nodePools)")),
    ("controllerIP kubernetesServiceIP artifactURL", Obsolete("kube-aws dropped it before v0.9")),
];

const EXISTING: Rows = &[("id", Carry), ("idFromStackOutput idFromFn", REFERENCES)];
static REFERENCE: Table = lax(&[EXISTING]);
static SUBNET_NAME: Table = lax(&[&[("name", Carry)]]);

#[rustfmt::skip]
static SUBNET: Table = lax(&[EXISTING, &[
    ("name availabilityZone instanceCIDR private", Carry),
    ("routeTable", Within(&REFERENCE)),
    ("natGateway", Within(&lax(&[EXISTING, &[("eipAllocationId", Carry)]]))),
    ("internetGateway", INERT),
]]);

static ENDPOINT: Table = strict(&[&[("name dnsName", Carry), ("loadBalancer", Within(&LOAD_BALANCER))]]);

#[rustfmt::skip]
static LOAD_BALANCER: Table = lax(&[&[
    ("private recordSetTTL apiAccessAllowedSourceCIDRs", Carry),
    ("subnets", Each(&SUBNET_NAME)),
    ("hostedZone", Within(&REFERENCE)),
    ("id idFromStackOutput idFromFn", Unsupported("existing load balancers")),
    ("securityGroupIds", SECURITY_GROUPS),
    ("type", Obsolete("the load balancer is always a network one")),
    ("managed recordSetManaged createRecordSet", Implied),
]]);

const VOLUME: Rows = &[("size type iops", Carry)];

#[rustfmt::skip]
const MACHINE: Rows = &[
    ("count instanceType createTimeout", Carry),
    ("tenancy", TENANCY),
    ("rootVolume", Within(&strict(&[VOLUME]))),
    ("subnets", Each(&SUBNET_NAME)),
    ("instanceTags", Unsupported("tags for one role (stackTags reach every instance)")),
    ("securityGroupIds", SECURITY_GROUPS),
    ("iam managedIamRoleName", IAM),
    ("volumeMounts", Each(&lax(&[VOLUME, &[
        ("device path filesystem", Carry),
        ("createTmp", Unsupported("a tmp folder on a mount")),
    ]]))),
    ("customFiles", Each(&lax(&[&[
        ("path content", Carry),
        ("permissions", Rewrite(values::permissions)),
        ("template", Unsupported("Go templates")),
        ("type", Unsupported("encrypted custom files")),
    ]]))),
    ("customSystemdUnits", Each(&lax(&[&[
        ("name command enable runtime content", Carry),
        ("drop-ins", Each(&lax(&[&[("name content", Carry)]]))),
    ]]))),
];

#[rustfmt::skip]
const NODES: Rows = &[
    ("nodeLabels", Rewrite(values::node_labels)),
    ("featureGates", Rewrite(values::feature_gates)),
    ("autoScalingGroup", Within(&strict(&[&[
        ("minSize maxSize rollingUpdateMinInstancesInService", Carry),
        ("mixedInstances", Unsupported("mixed instance types")),
    ]]))),
    ("autoscaling clusterAutoscaler", AUTOSCALER),
];

static CONTROLLER: Table = strict(&[&[("loadBalancer", Implied)], MACHINE, NODES]);

#[rustfmt::skip]
static ETCD: Table = strict(&[&[
    ("version memberIdentityProvider", Carry),
    ("createTimeout", Obsolete("kube-aws gave etcd the controller's timeout, and so does this conversion")),
    ("dataVolume", Within(&strict(&[VOLUME, &[("encrypted", ENCRYPTED), ("ephemeral", EPHEMERAL)]]))),
    ("kmsKeyArn", Unsupported("a key of your own for etcd's volumes")),
    ("internalDomainName hostedZone manageRecordSets nodes", Replaced("members are known by address, and get no DNS records")),
    ("snapshot", Unsupported("scheduled etcd snapshots")),
    ("disasterRecovery", Replaced("no boot ever restores a snapshot over etcd's data")),
    ("userSuppliedArgs", Unsupported("extra flags for etcd")),
], MACHINE]);

#[rustfmt::skip]
const ROLLING: Rows = &[
    ("apiEndpointName", Obsolete("there is one endpoint")),
    ("nodePoolRollingStrategy", Replaced("berth apply chooses the order in which pools roll")),
];

#[rustfmt::skip]
static WORKER: Table = strict(&[ROLLING, &[
    ("nodePools", Each(&POOL)),
    ("autoScalingGroup spotFleet", Unsupported("this key outside a pool (move it to worker.nodePools)")),
]]);

#[rustfmt::skip]
static POOL: Table = strict(&[&[
    ("name", Carry),
    ("private", Implied),
    ("taints", Each(&lax(&[&[("key value effect", Carry)]]))),
    ("rootVolumeSize", Move("rootVolume.size")),
    ("rootVolumeType", Move("rootVolume.type")),
    ("rootVolumeIOPS", Move("rootVolume.iops")),
    ("nodeStatusUpdateFrequency", Move("kubelet.config.nodeStatusUpdateFrequency")),
    ("kubeletOpts", Rewrite(values::kubelet_options)),
    ("kubelet", Inline(&lax(&[KUBELET]))),
    ("spotPrice spotFleet", SPOT),
    ("raid0Mounts", Unsupported("RAID 0 mounts")),
    ("gpu", Unsupported("building GPU drivers")),
    ("keyName kubernetesVersion stackTags availabilityZone instanceCIDR", Unsupported("this key for one pool")),
    ("clusterName region kmsKeyArn vpc vpcId internetGateway internetGatewayId vpcCIDR podCIDR serviceCIDR dnsServiceIP \
      apiEndpoints externalDNSName hostedZoneId recordSetTTL manageCertificates kubernetes systemReserved kubeReserved",
      Obsolete("in kube-aws the top-level value always won")),
], MACHINE, NODES, ROLLING, KUBELET, EXPERIMENTAL, INHERITED]);

#[rustfmt::skip]
static WAIT_SIGNAL: Table = lax(&[&[
    ("enabled", Only(&["true"], "stacks that do not wait for their nodes")),
    ("maxBatchSize", Only(&["1"], "rolling several nodes at a time")),
]]);

#[rustfmt::skip]
const KUBELET: Rows = &[
    ("rotateCerts", ALWAYS_ON),
    ("systemReserved", Move("kubelet.flags.system-reserved")),
    ("kubeReserved", Move("kubelet.flags.kube-reserved")),
    ("flags", Rewrite(values::kubelet_flags)),
    ("kubeconfig", Unsupported("a kubeconfig of your own for the kubelet")),
    ("mounts", Obsolete("the kubelet runs on the host, and sees all of it")),
];

#[rustfmt::skip]
static KUBE_PROXY: Table = lax(&[&[
    ("config", Carry),
    ("ipvsMode", Unsupported("IPVS")),
    ("resources", Obsolete("kube-proxy is a systemd unit, not a pod")),
]]);

#[rustfmt::skip]
static KUBERNETES: Table = lax(&[&[
    ("encryptionAtRest", Obsolete("Secrets are always encrypted")),
    ("networking", Inline(&lax(&[&[("selfHosting", ADD_ON), ("amazonVPC", Unsupported("the VPC CNI"))]]))),
    ("controllerManager kubeScheduler apiServer apiserver kubeProxy kubelet", Inline(&lax(&[&[
        ("resources", Obsolete("the component is a systemd unit, not a pod")),
        ("targetRamMb", Obsolete("Kubernetes removed this flag")),
        ("flags volumes", Unsupported("extra flags or volumes for this component")),
    ]]))),
    ("authentication", Unsupported("IAM authentication")),
    ("podAutoscalerUseRestClient", ALWAYS_ON),
    ("manifests", Unsupported("applying manifests")),
]]);

#[rustfmt::skip]
static ADDONS: Table = strict(&[&[
    ("clusterAutoscaler", AUTOSCALER),
    ("rescheduler", Obsolete("priority classes took its place")),
    ("metricsServer", Unsupported("installing metrics-server")),
    ("apiserverAggregator", ALWAYS_ON),
    ("prometheus", Obsolete("all ports are open between Kubernetes nodes")),
]]);

#[rustfmt::skip]
static PLUGINS: Table = strict(&[&[
    ("dashboard", ADD_ON),
    ("upgradeHelper", Obsolete("it served kube-aws's own upgrades")),
    ("*", Unsupported("kube-aws plugins")),
]]);

#[rustfmt::skip]
const EXPERIMENTAL_AT_TOP: Rows = &[
    ("nodeLabels", Rewrite(|node, top| values::node_labels(node, top.slot("controller", node.place)))),
    ("kubeletOpts", Rewrite(|node, top| values::kubelet_options(node, top.slot("controller", node.place)))),
    ("taints", Unsupported("taints on controllers")),
    ("waitSignal", Inline(&WAIT_SIGNAL)),
    ("plugins", Obsolete("RBAC is always on")),
    ("clusterAutoscalerSupport", Obsolete("it only prepared controllers for addons.clusterAutoscaler")),
];

#[rustfmt::skip]
const EXPERIMENTAL: Rows = &[
    ("admission", Inline(&lax(&[&[
        ("alwaysPullImages ownerReferencesPermissionEnforcement eventRateLimit", Unsupported("extra admission plugins")),
        ("podSecurityPolicy denyEscalatingExec", Replaced("Kubernetes removed it: label namespaces for Pod Security Admission")),
        ("initializers", Obsolete("Kubernetes removed it, for webhooks")),
        ("priority mutatingAdmissionWebhook validatingAdmissionWebhook persistentVolumeClaimResize", ALWAYS_ON),
    ]]))),
    ("tlsBootstrap nodeAuthorizer", ALWAYS_ON),
    ("auditLog", Unsupported("audit logs")),
    ("authentication oidc dex", Unsupported("webhook or OIDC authentication")),
    ("nodeDrainer", Unsupported("draining nodes")),
    ("gpuSupport", Unsupported("building GPU drivers")),
    ("awsEnvironment", Unsupported("/etc/aws-environment")),
    ("awsNodeLabels", Unsupported("labels taken from AWS")),
    ("clusterAutoscalerSupport", AUTOSCALER),
    ("ephemeralImageStorage", Unsupported("images on instance store")),
    ("kube2IamSupport kiamSupport", Unsupported("IAM roles for pods")),
    ("loadBalancer targetGroup", Unsupported("attaching a pool to load balancers")),
    ("cloudControllerManager containerStorageInterface", Unsupported("the AWS cloud controller or EBS CSI")),
    ("disableSecurityGroupIngress", Obsolete("it was for the in-tree AWS provider, which Kubernetes removed")),
    ("nodeMonitorGracePeriod", Unsupported("extra flags for the controller manager")),
    ("skipIOPerformanceEtcdVolumeCheck", Obsolete("berth makes no such check")),
];
