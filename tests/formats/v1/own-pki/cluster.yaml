apiVersion: berth/v1
clusterName: own-pki
region: eu-west-1
s3URI: s3://operators/clusters
kmsKeyArn: arn:aws:kms:eu-west-1:111122223333:key/throw-away
amiId: ami-0123456789abcdef0
manageCertificates: false
podNetwork: none
serviceAccountIssuer: {url: "https://issuer.example.com"}
access: [{arn: "arn:aws:iam::111122223333:user/ann", groups: ["system:masters"]}]
vpc: {id: vpc-0123456789abcdef0}
internetGateway: {id: igw-0123456789abcdef0}
subnets:
  - {name: front, availabilityZone: eu-west-1a, instanceCIDR: 10.0.0.0/24}
  - {name: back, availabilityZone: eu-west-1a, idFromStackOutput: shared-subnet, private: true}
apiEndpoints: [{name: public, dnsName: api.example.com, loadBalancer: {hostedZone: {id: Z0123456789ABC}}}]
etcd: {count: 1, internalDomainName: etcd.example.com, subnets: [{name: front}]}
worker:
  nodePools:
    - name: main
      subnets: [{name: front}]
      berths: {path: /srv, filesystem: ext4, address: eip}
      iam: {instanceProfileArn: "arn:aws:iam::111122223333:instance-profile/nodes"}
