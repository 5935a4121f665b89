# Three instances, each with a volume and a private address that outlive it. See docs/reference/claim.md.
AWSTemplateFormatVersion: "2010-09-09"

Parameters:
  Image: {Type: "AWS::EC2::Image::Id", Description: An AMI with berth-agent in place of cloud-init}
  Vpc: {Type: String}
  SubnetA: {Type: String, Description: A subnet that can reach the AWS APIs}
  ZoneA: {Type: String, Description: The zone of SubnetA}
  SubnetB: {Type: String, Description: A subnet that can reach the AWS APIs}
  ZoneB: {Type: String, Description: The zone of SubnetB}
  SubnetC: {Type: String, Description: A subnet that can reach the AWS APIs}
  ZoneC: {Type: String, Description: The zone of SubnetC}

Resources:
  VolumeA:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: {Ref: ZoneA}
      Size: 10
      VolumeType: gp3
      Encrypted: true
      Tags: [{Key: app, Value: store}, {Key: "berth:name", Value: store-a}]
  InterfaceA:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: SubnetA}
      GroupSet: [{Ref: SecurityGroup}]
      Tags: [{Key: app, Value: store}, {Key: "berth:name", Value: store-a}]

  VolumeB:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: {Ref: ZoneB}
      Size: 10
      VolumeType: gp3
      Encrypted: true
      Tags: [{Key: app, Value: store}, {Key: "berth:name", Value: store-b}]
  InterfaceB:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: SubnetB}
      GroupSet: [{Ref: SecurityGroup}]
      Tags: [{Key: app, Value: store}, {Key: "berth:name", Value: store-b}]

  VolumeC:
    Type: AWS::EC2::Volume
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      AvailabilityZone: {Ref: ZoneC}
      Size: 10
      VolumeType: gp3
      Encrypted: true
      Tags: [{Key: app, Value: store}, {Key: "berth:name", Value: store-c}]
  InterfaceC:
    Type: AWS::EC2::NetworkInterface
    Properties:
      SubnetId: {Ref: SubnetC}
      GroupSet: [{Ref: SecurityGroup}]
      Tags: [{Key: app, Value: store}, {Key: "berth:name", Value: store-c}]

  SecurityGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: The members of the store
      VpcId: {Ref: Vpc}
  BetweenMembers:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: {Ref: SecurityGroup}
      SourceSecurityGroupId: {Ref: SecurityGroup}
      IpProtocol: "-1"

  Role:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: "sts:AssumeRole"}]
      Policies:
        # berth iam-policy --tag app=store --address eni
        - PolicyName: claim
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - {Effect: Allow, Action: "ec2:DescribeVolumes", Resource: "*"}
              - Effect: Allow
                Action: ec2:AttachVolume
                Resource: ["arn:aws:ec2:*:*:instance/*", "arn:aws:ec2:*:*:volume/*"]
                Condition: {StringEquals: {"aws:ResourceTag/app": store}}
              - Effect: Allow
                Action: ec2:CreateTags
                Resource: ["arn:aws:ec2:*:*:volume/*"]
                Condition:
                  StringEquals: {"aws:ResourceTag/app": store}
                  ForAllValues:StringEquals: {"aws:TagKeys": ["berth:formatted"]}
                  "Null": {"aws:TagKeys": "false"}
              - {Effect: Allow, Action: "ec2:DescribeNetworkInterfaces", Resource: "*"}
              - Effect: Allow
                Action: ec2:AttachNetworkInterface
                Resource: ["arn:aws:ec2:*:*:instance/*", "arn:aws:ec2:*:*:network-interface/*"]
                Condition: {StringEquals: {"aws:ResourceTag/app": store}}
        - PolicyName: signal
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: "cloudformation:SignalResource", Resource: {Ref: "AWS::StackId"}}]
  Profile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [{Ref: Role}]

  LaunchTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        ImageId: {Ref: Image}
        InstanceType: t3.small
        IamInstanceProfile: {Arn: {"Fn::GetAtt": [Profile, Arn]}}
        SecurityGroupIds: [{Ref: SecurityGroup}]
        MetadataOptions: {HttpTokens: required}
        TagSpecifications: [{ResourceType: instance, Tags: [{Key: app, Value: store}]}]
        UserData:
          Fn::Base64:
            Fn::Sub: |
              #cloud-config
              berth:
                tags: {app: store}
                mount: /srv/store
                address: eni
                ready: systemctl is-active store.service
                signal: {stack: ${AWS::StackName}, resource: Group}
              write_files:
                - path: /etc/systemd/system/store.service
                  content: |
                    [Unit]
                    Requires=berth-claimed.target
                    After=berth-claimed.target
                    [Service]
                    EnvironmentFile=/run/berth/berth.env
                    ExecStartPre=/bin/sh -c 'echo "$BERTH_NAME at $BERTH_ADDRESS" >>/srv/store/starts'
                    ExecStart=/bin/sleep infinity
                    [Install]
                    WantedBy=multi-user.target
              runcmd:
                - systemctl enable --now store.service

  Group:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: [VolumeA, VolumeB, VolumeC, InterfaceA, InterfaceB, InterfaceC]
    CreationPolicy:
      ResourceSignal: {Count: 3, Timeout: PT15M}
    UpdatePolicy:
      # One at a time, and the old instance goes first: it has to free its berth.
      AutoScalingRollingUpdate: {MaxBatchSize: 1, MinInstancesInService: 2, WaitOnResourceSignals: true, PauseTime: PT15M}
    Properties:
      MinSize: "3"
      MaxSize: "3"
      VPCZoneIdentifier: [{Ref: SubnetA}, {Ref: SubnetB}, {Ref: SubnetC}]
      LaunchTemplate:
        LaunchTemplateId: {Ref: LaunchTemplate}
        Version: {"Fn::GetAtt": [LaunchTemplate, LatestVersionNumber]}
