//! A kube-aws file gives the same stacks as the native file that spells out its meaning.

use std::{io::Write, path::Path};

use super::*;

pub const MODERN: &str = "\
clusterName: old
region: eu-west-1
keyName: k
apiEndpoints:
- name: a
  dnsName: api.example.com
  loadBalancer:
    hostedZone:
      id: /hostedzone/Z1
subnets:
- name: back
  availabilityZone: eu-west-1a
  instanceCIDR: 10.0.1.0/24
  private: true
- availabilityZone: eu-west-1a
  instanceCIDR: 10.0.2.0/24
kubelet:
  kubeReserved: cpu=1
controller:
  createTimeout: PT20M
  rootVolume:
    iops: 0
worker:
  nodePools:
  - name: p
    private: yes
    count: 1
    autoScalingGroup:
      maxSize: 5
    featureGates:
      Gate: 'true'
    kubeletOpts: --v=2 --fail-swap-on
    nodeLabels:
      bare:
    volumeMounts:
    - { type: gp2, size: 9, device: /dev/xvdf, path: /a }
    customFiles:
    - { path: /f, permissions: 416, content: '' }
";

const MODERN_SPELLED_OUT: &str = "\
apiVersion: berth/v1
clusterName: old
region: eu-west-1
keyName: k
sshAccessAllowedSourceCIDRs: [0.0.0.0/0]
apiEndpoints: [{ dnsName: api.example.com, loadBalancer: { hostedZone: { id: Z1 } } }]
subnets:
  - { name: back, availabilityZone: eu-west-1a, instanceCIDR: 10.0.1.0/24, private: true }
  - { name: Subnet1, availabilityZone: eu-west-1a, instanceCIDR: 10.0.2.0/24 }
kubelet: { flags: { kube-reserved: cpu=1 } }
controller: &machine { instanceType: t2.medium, rootVolume: { type: gp2 }, subnets: [name: Subnet1], createTimeout: PT20M }
etcd: { <<: *machine, count: 1, memberIdentityProvider: eip, dataVolume: { type: gp2 } }
worker:
  nodePools:
    - <<: *machine
      name: p
      createTimeout: PT15M
      subnets: [name: back]
      autoScalingGroup: { minSize: 1, maxSize: 5, rollingUpdateMinInstancesInService: 4 }
      kubelet: { flags: { v: 2, fail-swap-on: true }, config: { featureGates: { Gate: true } } }
      nodeLabels: { bare: '' }
      volumeMounts: [{ type: gp2, size: 9, device: /dev/xvdf, path: /a, filesystem: xfs }]
      customFiles: [{ path: /f, permissions: '0640', content: '' }]
";

pub const FLAT: &str = "\
region: eu-west-1
availabilityZone: eu-west-1b
externalDNSName: api.example.com
hostedZoneId: Z1
recordSetTTL: 60
sshAccessAllowedSourceCIDRs:
vpcId: vpc-00000001
routeTableId: rtb-00000001
controllerCount: 2
etcdCount: 3
etcdDataVolumeSize: 50
workerCount: 3
workerInstanceType: m4.large
";

const FLAT_SPELLED_OUT: &str = "\
apiVersion: berth/v1
clusterName: kubernetes
region: eu-west-1
vpc: { id: vpc-00000001 }
subnets: [{ name: Subnet0, availabilityZone: eu-west-1b, instanceCIDR: 10.0.0.0/24, routeTable: { id: rtb-00000001 } }]
apiEndpoints: [{ dnsName: api.example.com, loadBalancer: { hostedZone: { id: Z1 }, recordSetTTL: 60 } }]
controller: &machine { count: 2, instanceType: t2.medium, rootVolume: { type: gp2 } }
etcd: { <<: *machine, count: 3, memberIdentityProvider: eip, dataVolume: { size: 50, type: gp2 } }
worker: { nodePools: [{ <<: *machine, name: workers, count: 3, instanceType: m4.large }] }
";

#[test]
fn defaults_shorthands_and_old_spellings_keep_their_meaning() {
    for (theirs, ours) in [(MODERN, MODERN_SPELLED_OUT), (FLAT, FLAT_SPELLED_OUT)] {
        assert_eq!(read(theirs, &[]).unwrap().format, berth_model::Format::KubeAws);
        assert_eq!(changed(&preview(theirs, &[]), &preview(ours, &[])), "");
    }
}

#[test]
fn a_key_that_is_not_carried_is_reported_at_its_line() {
    let line = FLAT.lines().count() + 1;
    for (extra, severity, code) in [
        ("releaseChannel: beta", Severity::Note, "obsolete"),
        ("cloudWatchLogging: { enabled: no, retentionInDays: 7 }", Severity::Note, "unused"),
        ("cloudWatchLogging: { enabled: yes }", Severity::Error, "unsupported"),
        ("kubeAwsPlugins: { mine: { enabled: true } }", Severity::Error, "unsupported"),
        ("waitSignal: { enabled: false }", Severity::Error, "unsupported"),
        ("amiId: ami-00000001", Severity::Warning, "differs"),
        ("kubelet: { RotateCerts: { enabled: true } }", Severity::Warning, "ignored"),
        ("controller: { cuont: 1 }", Severity::Error, "unknown-key"),
        ("etcd: { instanceType: }", Severity::Error, "bad-value"),
        ("podCIDR: 10.0.0.0/16", Severity::Error, "overlap"),
    ] {
        let found = read(&format!("{FLAT}{extra}\n"), &[]).map_or_else(|found| found.0, |reading| reading.notes);
        let there = found.iter().filter(|finding| finding.line == Some(line) && finding.code != "default");
        assert_eq!(
            there.map(|finding| (finding.severity, finding.code)).collect::<Vec<_>>(),
            [(severity, code)],
            "{extra}"
        );
    }
}

#[test]
fn an_old_version_asks_for_a_set_that_then_works() {
    let text = format!("{FLAT}kubernetesVersion: v1.5.3_coreos.0\n");
    let remedy = errors(&text, &[]).remove(0).remedy;
    assert_eq!(cluster(&text, &[remedy.split_once("--set ").unwrap().1]).kubernetes_version(), "1.34.3");
}

#[test]
fn published_files_get_the_right_answers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/samples/kube-aws");
    if !folder.is_dir() {
        // Straight to the stream, which the test harness does not capture.
        return writeln!(std::io::stderr(), "SKIPPED: there are no published kube-aws files in {}", folder.display())
            .unwrap();
    }
    for (name, among_errors) in [
        ("01-flat-existing-vpc", Some("missing-key vpc.id")),
        ("02-flat-with-pool", Some("version kubernetesVersion")),
        ("03-existing-subnets", Some("unsupported sshAuthorizedKeys")),
        ("04-dex-calico", Some("unsupported experimental.dex")),
        ("05-custom-units", Some("unsupported controller.iam")),
        ("06-init-0.9.9", None),
        ("07-private-nlb", Some("unsupported kubeProxy.ipvsMode")),
        ("08-init-0.16.4", Some("unsupported experimental.admission.eventRateLimit")),
        ("09-managed-nat", None),
        ("10-spot-fleet", Some("unsupported worker.nodePools.pool1.spotFleet")),
        ("11-init-0.11.0", None),
    ] {
        let text = std::fs::read_to_string(folder.join(format!("{name}.yaml"))).unwrap();
        let found = faults(&text, &[]);
        assert!(found.iter().all(|fault| !fault.starts_with("unknown-key")), "{name}: {found:?}");
        match among_errors {
            Some(fault) => assert!(found.iter().any(|other| other == fault), "{name}: {found:?}"),
            None => assert_eq!(spec_json(&preview(&text, &[]), "etcd-0")["role"]["etcd"]["address"], "eip"),
        }
    }
}
