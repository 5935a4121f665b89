apiVersion: berth/v1
clusterName: eks
region: eu-west-1
kubernetesVersion: 1.34.3
eks: {name: shop, existing: true}
vpc: {id: vpc-0123456789abcdef0}
subnets: [{name: back, availabilityZone: eu-west-1a, id: subnet-0123456789abcdef0, private: true}]
worker:
  nodePools: [{name: main, count: 2}]
