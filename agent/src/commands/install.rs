//! `install`: gives an image without berth the units that start this binary, now and at each boot.

use berth_plan::paths;

use crate::{
    host::{
        files,
        systemd::{BOOT_SERVICE, Systemd},
    },
    problem::Result,
};

const UNITS: [(&str, &str); 2] = [
    (BOOT_SERVICE, include_str!("../../../systemd/berth-boot.service")),
    ("berth-ready.target", include_str!("../../../systemd/berth-ready.target")),
];

pub async fn run() -> Result<()> {
    files::link("/usr/local/bin/berth-agent", &std::env::current_exe()?)?;
    for (name, content) in UNITS {
        files::write(format!("{}/{name}", paths::UNITS), content, files::PUBLIC)?;
    }
    let systemd = Systemd::connect().await?;
    systemd.enable(BOOT_SERVICE, false).await?;
    systemd.reload().await?;
    systemd.start_without_waiting(BOOT_SERVICE).await
}
