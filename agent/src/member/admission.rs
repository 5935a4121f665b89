//! Lets etcd start on its data, or once without: as a founder, or as a learner that is then promoted.

use berth_plan::{
    decide::member::{self, Debut, Situation, Verdict},
    paths,
};
use berth_shared::{
    etcd::{MemberState, Stamp, Ticket, peer_url, replace_command},
    versioned::Versioned,
};

use super::{Member, machine::Machine, required};
use crate::{
    berth::Wanted,
    boot::progress::StepLog,
    host::{etcd::Client, files},
    problem::{Context, Pace, Problem, Result},
};

const UNTOUCHED: &str = "the volume's data has not been changed; see `berth etcd status`";

impl<M: Machine> Member<'_, M> {
    /// The volumes that a member has given up keep their tags, so only the record can say which is its own.
    pub async fn wanted_volume(&self) -> Result<Wanted> {
        let record = required(self.machine.record().await)?;
        let entry = record.members.get(self.name).filter(|entry| entry.state != MemberState::Retired);
        let entry = entry.ok_or_else(|| Problem::fatal(format!("the etcd record has no member {}", self.name)));
        Ok(Wanted { id: entry.remedy(UNTOUCHED)?.volume_id.clone(), if_gone: self.if_lost() })
    }

    /// Returns once the record expects a blank volume.
    pub async fn accept_blank_volume(&self, log: &StepLog<'_>) -> Result<()> {
        log.retry(Pace::Remote, async || self.verdict(None, false, None).await).await?;
        log.note("blank, as the record expects");
        Ok(())
    }

    /// `host` is what the member advertises.
    pub async fn admit(&self, log: &StepLog<'_>, host: &str) -> Result<()> {
        let attempt = async || {
            let (stamp, has_data) = (self.stamp().remedy(UNTOUCHED)?, self.has_data().remedy(UNTOUCHED)?);
            match self.verdict(stamp.as_ref(), has_data, Some(host)).await? {
                Verdict::Found(stamp, debut) => self.take_ticket(&stamp).await.map(|()| Some(debut)),
                Verdict::Join(stamp, sponsors) => self.join(&stamp, host, &sponsors).await.map(Some),
                Verdict::Restore => self.restore(log, host).await.map(|()| None),
                Verdict::Start => Ok(None),
                stop => Err(Problem::fatal(format!("not admitted: {stop:?}"))),
            }
        };
        let debut = log.retry(Pace::Remote, attempt).await?;
        log.note(match debut {
            None => "starts on its own data",
            Some(Debut::Founder { .. }) => "founds the cluster",
            Some(Debut::Learner { .. }) => "joins as a learner",
        });
        match debut {
            None => self.confine_to_data(host),
            Some(_) => self.write_admission(host, debut.as_ref()),
        }
    }

    /// A learner is promoted here, so that a member signals only as a voter.
    pub async fn settle(&self, log: &StepLog<'_>, host: &str) -> Result<()> {
        self.confine_to_data(host)?;
        if self.etcd(&peer_url("127.0.0.1")).lists_only_voters().await {
            return Ok(());
        }
        let attempt = async || {
            let status = self.local_etcd().status().await?;
            if status.is_learner {
                let record = required(self.machine.record().await)?;
                let sponsor = self.sponsor(&member::sponsors(&record, self.name)).await?;
                sponsor.promote(status.id).await.context("promoting the learner")?;
                log.note("promoted to a voter");
            }
            Ok(())
        };
        log.retry(Pace::Remote, attempt).await
    }

    /// Any verdict that stops the member is an error.
    async fn verdict(&self, stamp: Option<&Stamp>, has_data: bool, host: Option<&str>) -> Result<Verdict> {
        let record = self.machine.record().await;
        let volume_id = self.volume_id()?;
        let verdict = member::admit(Situation {
            cluster_id: self.cluster_id,
            member: self.name,
            volume_id: &volume_id,
            host,
            stamp,
            has_data,
            served_here: self.store.get().served_volume.as_ref() == Some(&volume_id),
            record: &record,
        });
        match verdict {
            Verdict::Lost(reason) => Err(self.lost(&reason)),
            Verdict::Hold(reason) => Err(Problem::waiting(reason).remedy(UNTOUCHED)),
            Verdict::Refuse(reason) => Err(Problem::fatal(reason).remedy(UNTOUCHED)),
            verdict => Ok(verdict),
        }
    }

    /// Quorum comes before the ticket, so that a wait for it spends nothing.
    async fn join(&self, stamp: &Stamp, host: &str, sponsors: &[String]) -> Result<Debut> {
        let sponsor = self.sponsor(sponsors).await?;
        let debut = |listed: Vec<_>| Debut::learner(self.name, host, &listed).map_err(|reason| self.lost(&reason));
        let added_earlier = debut(sponsor.peers().await?)?;
        self.take_ticket(stamp).await?;
        if let Some(debut) = added_earlier {
            return Ok(debut);
        }
        let listed = sponsor.add_learner(&peer_url(host)).await.context("joining as a learner");
        debut(listed.remedy("etcd adds no member while another is down: see `berth etcd status`")?)?
            .ok_or_else(|| Problem::waiting("etcd does not list the new learner"))
    }

    async fn sponsor(&self, urls: &[String]) -> Result<Client<M::Gateway>> {
        let serving = Client::any_serving(urls.iter().map(|url| self.etcd(url))).await;
        serving.remedy("a member joins only a cluster that has quorum: see `berth etcd status`")
    }

    /// Stamps the volume too. A ticket that is already this instance's is one whose reply was lost, or whose run was killed.
    async fn take_ticket(&self, stamp: &Stamp) -> Result<()> {
        let key = self.layout.etcd_ticket(self.name, stamp.epoch, &stamp.volume_id);
        let ours = Ticket { instance_id: self.instance_id.into() };
        if !self.machine.create(&key, ours.to_json()).await? {
            let Ticket { instance_id: taker } = Ticket::from_json(&self.machine.get(&key).await?)?;
            if taker != ours.instance_id {
                let cause = format!("{} has no etcd data, and {taker} has used its ticket", stamp.volume_id);
                let remedy = format!("run `berth apply` again. Should that end here too: {}", self.if_lost());
                return Err(Problem::fatal(cause).remedy(remedy));
            }
        }
        self.write_stamp(stamp)
    }

    /// From here on this member may start only on its data. The file goes first: systemd restarts etcd without the agent.
    fn confine_to_data(&self, host: &str) -> Result<()> {
        let volume_id = self.volume_id()?;
        self.write_admission(host, None)?;
        self.store.update(|state| state.served_volume = Some(volume_id))
    }

    fn write_admission(&self, host: &str, debut: Option<&Debut>) -> Result<()> {
        let environment = member::environment(host, debut);
        files::write(self.machine.locate(paths::ETCD_ADMISSION), environment, files::PUBLIC).map(drop)
    }

    /// A hold shows only its cause until its deadline, so the way out is part of that.
    fn lost(&self, reason: &str) -> Problem {
        Problem::waiting(format!("{reason}; {}", self.if_lost())).remedy(UNTOUCHED)
    }

    fn if_lost(&self) -> String {
        format!("if the other members have quorum, run `{}`; if not, `berth etcd restore`", replace_command(self.name))
    }
}
