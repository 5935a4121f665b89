# A private cluster in a VPC, bucket and KMS key that exist already. Replace each id with your own.
apiVersion: berth/v1
clusterName: internal
region: eu-west-1
kubernetesVersion: 1.34.3
s3URI: s3://example-bucket/clusters
kmsKeyArn: arn:aws:kms:eu-west-1:123456789012:key/11111111-2222-4333-8444-555555555555
keyName: operators
sshAccessAllowedSourceCIDRs: [10.20.250.0/24]
stackTags:
  team: platform

vpc:
  id: vpc-0123456789abcdef0
vpcCIDR: 10.20.0.0/16
subnets:
  - { name: a, id: subnet-0123456789abcdef1, availabilityZone: eu-west-1a, private: true }
  - { name: b, id: subnet-0123456789abcdef2, availabilityZone: eu-west-1b, private: true }
  - { name: c, id: subnet-0123456789abcdef3, availabilityZone: eu-west-1c, private: true }

apiEndpoints:
  - name: internal
    dnsName: api.internal.example.com
    loadBalancer:
      private: true
      hostedZone:
        id: Z0123456789ABC
      apiAccessAllowedSourceCIDRs: [10.20.0.0/16]

kubelet:
  config:
    systemReserved: { cpu: 100m, memory: 256Mi }

etcd:
  count: 3
  instanceType: m6i.large

controller:
  count: 2
  instanceType: m6i.large

worker:
  nodePools:
    - name: main
      instanceType: m6i.xlarge
      autoScalingGroup: { minSize: 3, maxSize: 9 }
      rootVolume: { size: 100 }
      kubelet:
        config:
          maxPods: 60
