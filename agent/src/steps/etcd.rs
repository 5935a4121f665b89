//! The steps of an etcd member, and finding etcd for a controller.

use berth_plan::{decide::disk::Contents, paths, step::Probe};
use berth_shared::spec::Role;

use super::Node;
use crate::{
    boot::progress::StepLog,
    host::{block, files, http},
    member::Member,
    problem::{Context, Pace, Result},
};

impl Node<'_> {
    pub(super) async fn claim_member_volume(&self, log: &StepLog<'_>, link: &str) -> Result<()> {
        self.berth.claim_wanted_volume(log, link, async || self.member().wanted_volume().await.map(Some)).await
    }

    pub(super) async fn clear_for_founding(&self, log: &StepLog<'_>, link: &str) -> Result<()> {
        let volume = self.berth.volume()?;
        if !volume.formatted && block::contents(link).await.context(&volume.id)? == Contents::Blank {
            self.member().accept_blank_volume(log).await?;
        }
        Ok(())
    }

    pub(super) async fn admit_member(&self, log: &StepLog<'_>) -> Result<()> {
        self.member().admit(log, &self.advertised_host()?).await
    }

    pub(super) async fn settle_member(&self, log: &StepLog<'_>) -> Result<()> {
        self.member().settle(log, &self.advertised_host()?).await
    }

    pub(super) async fn find_etcd(&self, log: &StepLog<'_>, probe: &Probe) -> Result<()> {
        let locate = async || match self.instance.etcd_record().await {
            Ok(record) => Ok(record.endpoints.join(",")),
            Err(problem) => Ok(String::from_utf8(files::read(paths::ETCD_SERVERS)?.ok_or(problem)?)?),
        };
        let servers = log.retry(Pace::Remote, locate).await?;
        // Once the API server may be running, `watch` makes the changes.
        if files::read(paths::ETCD_SERVERS_ENVIRONMENT)?.is_none() {
            remember_servers(&servers)?;
            point_api_server(&servers)?;
        }

        let probes: Vec<_> =
            servers.split(',').map(|url| Probe { url: format!("{url}{}", probe.url), ..probe.clone() }).collect();
        let any_serves = async || {
            let answers = futures::future::select_ok(probes.iter().map(|probe| Box::pin(http::get(probe)))).await;
            answers.map(drop).context("no etcd member serves").remedy("see `berth etcd status`")
        };
        log.retry(Pace::Remote, any_serves).await
    }

    fn member(&self) -> Member<'_> {
        Member::new(self.instance, self.spec, &self.instance.bucket)
    }

    /// The record must agree: peers know a member by this, from the day it is founded.
    fn advertised_host(&self) -> Result<String> {
        let address = self.berth.host()?;
        let Role::Etcd(member) = &self.spec.role else { return Ok(address) };
        Ok(member.settings.dns_name.clone().unwrap_or(address))
    }
}

/// Takes effect when the API server next starts.
pub fn point_api_server(servers: &str) -> Result<()> {
    files::write(paths::ETCD_SERVERS_ENVIRONMENT, format!("ETCD_SERVERS={servers}\n"), files::PUBLIC).map(drop)
}

pub fn remember_servers(servers: &str) -> Result<()> {
    files::write(paths::ETCD_SERVERS, servers, files::PUBLIC).map(drop)
}
