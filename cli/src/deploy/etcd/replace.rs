//! Replacing members: each leaves etcd, and joins again on a new volume.

use anyhow::Result;
use berth_model::StackKind;
use berth_shared::etcd::{MemberState, Record};

use crate::{
    decide::etcd::resize,
    deploy::{Options, Target},
    error::Problem,
    terminal::{confirm, say},
    text::list,
};

impl Target {
    pub async fn replace_members(&mut self, names: &[String], subnet: Option<&str>, options: Options) -> Result<()> {
        let before = self.etcd().record().await?;
        resize::check_not_restoring(&before)?;
        // A run that was cut short leaves others retired too, and the berths stack changes for all of them at once.
        let members = self.cluster().stack_kinds().into_iter().filter(|kind| {
            let name = kind.suffix();
            names.contains(&name) || before.vacated.contains(&name)
        });
        let only = [StackKind::Network, StackKind::Berths].into_iter().chain(members).collect();
        let options = Options { only, ..options };

        // What would refuse the new member must do so before the old one is gone.
        let resize = self.etcd().check(&self.deployed).await?;
        let is_resizing = !(resize.added.is_empty() && resize.surplus.is_empty());
        if is_resizing && resize::fits_a_count(&before) {
            let problem = Problem::failed("refused: the file also changes the number of etcd's members");
            return Err(problem.remedy(format!("set etcd.count back to {} for this", before.members.len())).into());
        }
        if !is_resizing {
            self.check_new_berths(names.iter(), &options).await?;
        }

        self.remove_members(&before, names, subnet, &options).await?;
        self.pin_places().await?;
        self.save_places()?;
        if is_resizing {
            self.delete_retired_members().await?;
            say("etcd is in the middle of a resize: run berth apply, which ends that and makes the new members");
            return Ok(());
        }
        self.renew_members(&options).await?;
        for (name, member) in self.etcd().record().await?.live().filter(|(name, _)| names.contains(name)) {
            say(format_args!("{name} serves from {} at {}", member.volume_id, member.host));
        }
        Ok(())
    }

    /// Once this has ended, any `berth apply` would do the rest.
    async fn remove_members(
        &mut self,
        record: &Record,
        names: &[String],
        subnet: Option<&str>,
        options: &Options,
    ) -> Result<()> {
        let (etcd, site, deployed) = self.etcd_and_stacks();
        etcd.await_stacks(&site, names, deployed).await?;
        let health = etcd.health(deployed).await?;
        health.check_replacement(record, names)?;

        let present =
            record.members.iter().filter(|(name, it)| names.contains(name) && it.state != MemberState::Retired);
        let present: Vec<_> = present.collect();
        if !present.is_empty() {
            let place = subnet.map(|subnet| format!(" in subnet {subnet}")).unwrap_or_default();
            for (name, member) in &present {
                let (why, old) = (health.why(name), &member.volume_id);
                say(format_args!("replace {name} ({why}): it gets a new volume{place}, and {old} is left as it is"));
            }
            let leaving = list(present.iter().map(|(name, _)| name));
            if !options.assume_yes {
                confirm(&format!("This removes {leaving} from etcd until the new volume has caught up."), "yes")?;
            }
            etcd.store.snapshot_now(&format!("before replacing {leaving}")).await?;
        }

        // Those that are down go first, so that the rest stay a majority.
        let mut names = names.to_vec();
        names.sort_by_key(|name| health.serves(name));
        let (health, keeper) = etcd.await_health(deployed, |health| health.check_replacement(record, &names)).await?;
        for name in &names {
            etcd.retire(name, subnet, &health, &keeper).await?;
        }
        Ok(())
    }
}
