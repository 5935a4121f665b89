//! Where cloud-init keeps its state, and so where other software looks for it.

pub const STATE: &str = "/var/lib/cloud";
/// A link to the current instance's folder.
pub const CURRENT: &str = "/var/lib/cloud/instance";
pub const RUN: &str = "/run/cloud-init";
/// Written when the user-data's last script has ended.
pub const RESULT: &str = "/run/cloud-init/result.json";
pub const LOG: &str = "/var/log/cloud-init.log";
pub const OUTPUT_LOG: &str = "/var/log/cloud-init-output.log";

pub fn instance(id: &str) -> String {
    format!("{STATE}/instances/{}", id.replace('/', "_"))
}
