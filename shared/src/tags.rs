//! The EC2 tags that tie a berth together and scope each node's rights.

/// The cluster's name, for people. Nothing is matched on it: names get reused.
pub const CLUSTER: &str = "berth:cluster";
/// The cluster's unique id.
pub const CLUSTER_ID: &str = "berth:cluster-id";
/// The group that an instance is in, or whose instances may take a volume or address.
pub const GROUP: &str = "berth:group";
/// The berth's name. A volume and its address carry the same one.
pub const NAME: &str = "berth:name";
/// Set by the agent once a volume has a filesystem. Such a volume is never formatted again.
pub const FORMATTED: &str = "berth:formatted";
