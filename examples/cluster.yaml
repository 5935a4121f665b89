# Three etcd members, one controller and two pools, in a new VPC across three zones.
apiVersion: berth/v1
clusterName: demo
region: eu-west-1
kubernetesVersion: 1.34.3

etcd:
  count: 3
  instanceType: t3.small
  memberIdentityProvider: eni
  dataVolume:
    size: 10

controller:
  count: 1
  instanceType: t3.medium

worker:
  nodePools:
    - name: main
      count: 1
      instanceType: t3.medium

    # Only pods that tolerate the taint run here. They get a scratch disk.
    - name: batch
      count: 1
      instanceType: t3.large
      nodeLabels:
        example.com/workload: batch
      taints:
        - key: example.com/workload
          value: batch
          effect: NoSchedule
      volumeMounts:
        - device: /dev/xvdf
          path: /var/lib/scratch
          size: 20
      customFiles:
        - path: /etc/tmpfiles.d/scratch.conf
          permissions: "0644"
          content: |
            d /var/lib/scratch/jobs 1777 root root 7d
      customSystemdUnits:
        - name: scratch-folders.service
          command: start
          content: |
            [Unit]
            Description=Folders on the scratch disk
            RequiresMountsFor=/var/lib/scratch

            [Service]
            Type=oneshot
            RemainAfterExit=yes
            ExecStart=/usr/bin/systemd-tmpfiles --create /etc/tmpfiles.d/scratch.conf
