//! Outputs in which a group's stack says what it runs, so that a later change can be checked against them.

pub const ETCD_VERSION: &str = "EtcdVersion";
pub const KUBERNETES_VERSION: &str = "KubernetesVersion";
pub const POD_CIDR: &str = "PodCidr";
pub const SERVICE_CIDR: &str = "ServiceCidr";
