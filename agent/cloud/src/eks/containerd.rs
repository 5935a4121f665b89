//! A NodeConfig's `spec.containerd`.

use berth_shared::spec::{CustomFile, Host, Overrides};
use serde_json::{Value, json};

use super::{given, inline, merge};
use crate::field::{Field, Result};

const BASE_SPEC: &str = "/etc/containerd/base-runtime-spec.json";
const MAX_TOML_BYTES: usize = 256 << 10;
const CRI: &str = "io.containerd.grpc.v1.cri";

#[derive(Default)]
pub struct Containerd {
    config: Overrides,
    base_spec: Overrides,
}

impl Containerd {
    pub fn add(&mut self, containerd: &Field<'_>) -> Result<()> {
        merge(&mut self.base_spec, inline(&containerd.get("baseRuntimeSpec"))?);
        let field = containerd.get("config");
        let Some(text) = given(&field)? else { return Ok(()) };
        if text.len() > MAX_TOML_BYTES {
            return Err(field.error(format!("is over the limit of {} KiB", MAX_TOML_BYTES >> 10)));
        }
        let config: Overrides =
            toml::from_str(text).map_err(|error| field.error(format!("is not TOML: {}", error.message())))?;
        let plugins = config.get("plugins").and_then(Value::as_object).into_iter().flatten();
        let has_newer_plugins = plugins.map(|(name, _)| name).any(|name| name.starts_with("io.containerd.cri.v1."));
        if has_newer_plugins || config.get("version").is_some_and(|version| *version != 2) {
            return Err(field.error(format!("must be in version 2 of containerd's format, whose CRI plugin is {CRI}")));
        }
        merge(&mut self.config, config);
        Ok(())
    }

    /// Gives the host the file that the result names, if any.
    pub fn config(self, host: &mut Host) -> Overrides {
        if self.base_spec.is_empty() {
            return self.config;
        }
        let mut spec = map(usual_spec());
        merge(&mut spec, self.base_spec);
        host.files.push(CustomFile { path: BASE_SPEC.into(), mode: 0o644, content: format!("{:#}\n", json!(spec)) });
        let runtimes = json!({ "runc": { "base_runtime_spec": BASE_SPEC } });
        let mut config = map(json!({ "plugins": { CRI: { "containerd": { "runtimes": runtimes } } } }));
        merge(&mut config, self.config);
        config
    }
}

/// containerd uses a base spec in place of its own, so a partial one has to be completed.
fn usual_spec() -> Value {
    let words = |text: &str| text.split_whitespace().collect::<Value>();
    let mount = |path: &str, kind: &str, options: &str| json!({ "destination": path, "type": kind, "source": kind, "options": words(options) });
    let capabilities = words(
        "CAP_AUDIT_WRITE CAP_CHOWN CAP_DAC_OVERRIDE CAP_FOWNER CAP_FSETID CAP_KILL CAP_MKNOD CAP_NET_BIND_SERVICE \
         CAP_NET_RAW CAP_SETFCAP CAP_SETGID CAP_SETPCAP CAP_SETUID CAP_SYS_CHROOT",
    );
    let namespaces = ["ipc", "mount", "network", "pid", "uts"].map(|kind| json!({ "type": kind }));
    json!({
        "ociVersion": "1.1.0",
        "root": { "path": "rootfs" },
        "process": {
            "cwd": "/",
            "user": { "uid": 0, "gid": 0 },
            "noNewPrivileges": true,
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        "mounts": [
            mount("/proc", "proc", "nosuid noexec nodev"),
            mount("/dev", "tmpfs", "nosuid strictatime mode=755 size=65536k"),
            mount("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620 gid=5"),
            mount("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
            mount("/sys", "sysfs", "nosuid noexec nodev ro"),
        ],
        "linux": {
            "namespaces": namespaces,
            "resources": { "devices": [{ "allow": false, "access": "rwm" }] },
            "maskedPaths": words(
                "/proc/acpi /proc/asound /proc/kcore /proc/keys /proc/latency_stats /proc/sched_debug /proc/scsi \
                 /proc/timer_list /proc/timer_stats /sys/firmware",
            ),
            "readonlyPaths": words("/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger"),
        },
    })
}

fn map(value: Value) -> Overrides {
    if let Value::Object(map) = value { map } else { Overrides::new() }
}
