//! The steps that any role may take for its instance.

mod storage;

use std::env;

use berth_plan::{paths, step::HostAction};
use berth_shared::spec::UnitCommand;

use super::Node;
use crate::{
    berth::disks,
    boot::progress::StepLog,
    cloud,
    host::files,
    problem::{Problem, Result},
};

/// Ubuntu installs its snaps during the first boot. This unit has started once they are there.
const SNAPS_SEEDED: &str = "snapd.seeded.service";

impl Node<'_> {
    pub(super) async fn act_on_host(&self, log: &StepLog<'_>, action: &HostAction) -> Result<()> {
        match action {
            HostAction::LinkAgent => files::link(paths::AGENT, &env::current_exe()?),
            HostAction::FindInstanceDisk { index, link } => self.find_instance_disk(log, *index, link),
            HostAction::AssembleArray(array) => self.assemble_array(log, array).await,
            HostAction::Relocate { folder, home } => self.relocate(folder, home).await,
            HostAction::GrowMounted { link, path, filesystem } => {
                disks::grow_mounted(log, link, path, *filesystem).await
            }
            HostAction::DescribeBerth { link, path } => self.berth.describe(link, Some(path)),
            HostAction::MountNfs { server, path } => self.mount_nfs(log, server, path).await,
            HostAction::AuthorizeKeys(keys) => {
                log.note(cloud::authorize_default_user(keys)?);
                Ok(())
            }
            HostAction::StartSsmAgent { units } => self.start_ssm_agent(log, units).await,
        }
    }

    /// A restart, because the image may have started it without the proxy.
    async fn start_ssm_agent(&self, log: &StepLog<'_>, units: &[String]) -> Result<()> {
        if self.systemd.has(SNAPS_SEEDED).await? {
            self.systemd.run(UnitCommand::Start, SNAPS_SEEDED).await?;
        }
        for unit in units {
            if self.systemd.has(unit).await? {
                log.note(unit);
                return self.run_custom_unit(log, unit, UnitCommand::Restart).await;
            }
        }
        Err(Problem::fatal(format!("the image has no SSM agent: neither {}", units.join(" nor ")))
            .remedy("set amiId to an image that has it, or remove amazonSsmAgent"))
    }
}
