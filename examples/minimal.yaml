apiVersion: berth/v1
clusterName: minimal
region: eu-west-1
kubernetesVersion: 1.34.3
etcd:
  count: 3
worker:
  nodePools:
    - name: main
      count: 2
