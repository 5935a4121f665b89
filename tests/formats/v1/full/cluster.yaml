apiVersion: berth/v1
clusterName: full
region: eu-west-1
kubernetesVersion: 1.34.3
keyName: operators
protect: true
join: token
podNetwork: amazonVpc
vpcCIDR: 10.0.0.0/16
serviceCIDR: 10.3.0.0/24
dnsServiceIP: 10.3.0.10
natGateways: perZone
stackTags: {team: platform}
cloudFormationRoleArn: arn:aws:iam::111122223333:role/stacks
tlsCADurationDays: 36500
tlsCertDurationDays: 90
amazonSsmAgent: true
ecrCredentialProvider: true
elasticFileSystemId: fs-0123456789abcdef0
drainTimeout: PT10M
cloudWatchLogging: {retentionInDays: 7}
motd: {text: Welcome}
prompt: {colour: red}
sshAccessAllowedSourceCIDRs: [192.0.2.0/24]
sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA example]
proxy: {http: "http://proxy.example.com:3128", https: "http://proxy.example.com:3128", noProxy: [.example.com]}
binaries: {baked: [runc]}
featureGates: {InPlacePodVerticalScaling: true}
serviceAccountIssuer: {}
access:
  - {arn: "arn:aws:iam::111122223333:role/admin", username: "admin:{{SessionName}}", groups: ["system:masters"]}
apiEndpoints:
  - name: public
    dnsName: api.example.com
    loadBalancer: {hostedZone: {id: Z0123456789ABC}}
apiServer:
  extraNames: [kube.example.com]
  flags: {v: "2"}
  staticTokens: true
  admission:
    enable: [AlwaysPullImages]
    eventRateLimit: [{type: Server, qps: 50, burst: 100}]
  podSecurity: {enforce: baseline, warn: restricted, exemptNamespaces: [kube-system]}
  auditLog: {path: /var/log/audit/api.log, maxAge: 7, maxBackup: 3, maxSize: 100}
  oidc: {issuerUrl: "https://id.example.com", clientId: kubernetes, groupsClaim: groups, groupsPrefix: "oidc:"}
  tokenWebhook: {url: "https://tokens.example.com/review", credential: token, cacheTTL: 30s, reviewVersion: v1}
controllerManager: {flags: {v: "2"}}
scheduler: {flags: {v: "2"}}
kubelet: {flags: {v: "2"}, config: {serializeImagePulls: false}}
kubeProxy: {config: {mode: iptables}}
containerd: {config: {oom_score: -500}}
addons:
  amazonVpc: {env: {WARM_IP_TARGET: "2"}}
  coredns: {replicas: 3}
  cloudController: true
  clusterAutoscaler: true
  ebsCsi: true
  metricsServer: {image: "example.com/metrics-server:1", flags: {v: "2"}}
manifests:
  - {name: shop, content: "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"}
  - {name: remote, url: "https://example.com/remote.yaml"}
cloudformation:
  network: {resources: {Alerts: {Type: "AWS::SNS::Topic"}}}

etcd:
  count: 3
  version: 3.5.33
  instanceType: t3.small
  memberIdentityProvider: eni
  internalDomainName: etcd.example.com
  dataVolume: {size: 20, type: gp3, iops: 4000, throughput: 200}
  quotaBackendBytes: 4294967296
  autoCompactionRetention: 2
  snapshots: {every: PT30M, keep: 10}

controller:
  count: 2
  instanceType: t3.medium
  createTimeout: PT20M
  rootVolume: {size: 40}
  instanceTags: {tier: control}
  iam:
    managedPolicies: ["arn:aws:iam::aws:policy/AmazonS3ReadOnlyAccess"]
    statements: [{effect: Allow, actions: ["sns:Publish"], resources: ["*"]}]

worker:
  nodePoolRollingStrategy: Sequential
  nodePools:
    - name: db
      count: 3
      instanceType: m5d.large
      awsNodeLabels: true
      nodeLabels: {example.com/workload: db}
      taints: [{key: example.com/workload, value: db, effect: NoSchedule}]
      berths: {path: /srv/db, filesystem: xfs, address: eni, volume: {size: 50}}
      volumeMounts: [{device: /dev/xvdf, path: /srv/scratch, size: 20, filesystem: ext4}]
      raid0Mounts: [{devices: [/dev/xvdg, /dev/xvdh], path: /srv/striped, size: 20}]
      instanceStore: {path: /mnt/local, holds: [containerd, kubelet, podLogs]}
      awsEnvironment: {TIER: db, STACK: {Ref: "AWS::StackName"}}
      hooks: {beforeKubelet: echo before, afterKubelet: echo after}
      cloudConfig: "#cloud-config\ntimezone: UTC\n"
      customFiles: [{path: /etc/db.conf, permissions: "0640", content: "100% $text\n"}]
      customSystemdUnits:
        - name: db.service
          command: start
          enable: true
          runtime: true
          content: "[Service]\nExecStart=/bin/true\n"
          drop-ins: [{name: nice.conf, content: "[Service]\nNice=5\n"}]
    - name: spot
      autoScalingGroup: {minSize: 1, maxSize: 9, startSize: 2, maxBatchSize: 2, suspendAZRebalance: true}
      instanceTypes: [{name: m7g.large}, {name: m6g.large}]
      spot: {allocationStrategy: price-capacity-optimized, maxPrice: 0.05, onDemandBaseCapacity: 1, onDemandPercentage: 10}
      autoscaler: {priority: 10}
      podsUseNodeRole: true
      securityGroupIds: [sg-0123456789abcdef0]
