# The smoke test's cluster: the default image, network and add-ons, on small instances. smoke.sh sets the name and the region.
apiVersion: berth/v1
clusterName: berth-smoke
region: us-east-1

etcd:
  count: 3
  instanceType: t3.small
  dataVolume:
    size: 10

controller:
  count: 1
  instanceType: t3.medium

worker:
  nodePools:
    - name: main
      count: 1
      # Two types, so that the group has a mixed instances policy.
      instanceTypes:
        - name: t3.medium
        - name: t3a.medium
      instanceTags:
        Probe: café
