//! Takes the berth: first its volume, whose attachment is the lock, then the address of the same name.

use berth_plan::decide::claim::{Candidate, Claim, choose};
use berth_shared::{etcd::elastic_ip_host, spec::AddressKind, tags};

use super::Node;
use crate::{
    aws::ec2::{Tags, Volume},
    boot::{identity::Instance, progress::StepLog, state::Address},
    host::{
        block::{self, Devices},
        files,
        netlink::Link,
    },
    problem::{Context, Pace, Patience, Problem, Result},
};

/// Replies to a claim that mean "look again": someone was quicker, perhaps this instance's own lost call.
const RACES: [&str; 6] = [
    "IncorrectInstanceState",
    "IncorrectState",
    "InvalidNetworkInterface.InUse",
    "InvalidParameterValue",
    "Resource.AlreadyAssociated",
    "VolumeInUse",
];

impl Node<'_> {
    pub(super) async fn claim_volume(&self, log: &StepLog<'_>, link: &str) -> Result<()> {
        let Instance { aws, facts, store, .. } = self.instance;
        let tags = self.berth_tags();
        let remembered = store.get().volume.clone();
        let attempt = async || {
            // A reboot finds its volume without EC2.
            if let Some(volume) =
                remembered.as_ref().filter(|held| Devices::live().volume(&held.id, &held.device).is_some())
            {
                return Ok(volume.clone());
            }
            let attach = async |id: &str| aws.attach_volume(id, &facts.instance_id).await;
            self.claim("volume", &tags, aws.volumes(&facts.zone, &tags).await?, attach).await
        };
        let volume = log.retry(Pace::Remote, attempt).await?;

        let not_there = Problem::waiting(format!("{} is attached, but its device has not appeared", volume.id));
        log.waiting(&not_there.remedy("replace the instance: an attachment can stick"));
        let device = block::wait_for(|devices| devices.volume(&volume.id, &volume.device)).await?;
        files::link(link, &device)?;
        log.note(format!("{} is {}", volume.id, device.display()));
        store.update(|state| state.volume = Some(volume))
    }

    pub(super) async fn claim_address(&self, log: &StepLog<'_>, kind: AddressKind) -> Result<()> {
        let store = &self.instance.store;
        let remembered = store.get().address.clone();
        let address = match (remembered, kind) {
            (Some(address), _) => address,
            (None, AddressKind::Eni) => self.claim_interface(log).await?,
            (None, AddressKind::Eip) => self.claim_elastic_ip(log).await?,
        };
        if let Address::Interface { interface, subnet } = &address {
            let not_there = Problem::waiting(format!("{} has not appeared as an interface", interface.id));
            log.waiting(&not_there.remedy("replace the instance"));
            Link::wait_for(&interface.mac).await?.configure(interface.ip, *subnet).await.context(&interface.id)?;
        }
        store.update(|state| state.address = Some(address))?;
        log.note(self.berth_host()?);
        Ok(())
    }

    pub(super) fn berth_volume(&self) -> Result<Volume> {
        self.instance.store.get().volume.clone().ok_or_else(|| Problem::fatal("no volume has been claimed"))
    }

    /// The name under which others reach this berth.
    pub(super) fn berth_host(&self) -> Result<String> {
        match &self.instance.store.get().address {
            Some(Address::Interface { interface, .. }) => Ok(interface.ip.to_string()),
            Some(Address::ElasticIp(ip)) => Ok(elastic_ip_host(*ip, &self.instance.facts.region)),
            None => Err(Problem::fatal("no address has been claimed")),
        }
    }

    async fn claim_interface(&self, log: &StepLog<'_>) -> Result<Address> {
        let Instance { aws, imds, facts, .. } = self.instance;
        let berth = self.berth_volume()?.berth;
        let tags = [self.berth_tags().as_slice(), &[(tags::NAME, &berth)]].concat();
        let attempt = async || {
            let attach = async |id: &str| aws.attach_interface(id, &facts.instance_id).await;
            self.claim("network interface", &tags, aws.interfaces(&facts.zone, &tags).await?, attach).await
        };
        let interface = log.retry(Pace::Remote, attempt).await?;
        let subnet = log.retry(Pace::Local, async || imds.subnet_of(&interface.mac).await).await?;
        Ok(Address::Interface { interface, subnet })
    }

    async fn claim_elastic_ip(&self, log: &StepLog<'_>) -> Result<Address> {
        let Instance { aws, imds, .. } = self.instance;
        let berth = self.berth_volume()?.berth;
        let tags = [self.berth_tags().as_slice(), &[(tags::NAME, &berth)]].concat();
        // The address counts as held only when a later search shows it here.
        let associate = async |id: &str| {
            aws.associate_address(id, &imds.primary_interface_id().await?).await?;
            Err(Problem::waiting(format!("{id} does not show as associated yet")))
        };
        let attempt = async || self.claim("Elastic IP", &tags, aws.elastic_ips(&tags).await?, &associate).await;
        log.retry(Pace::Remote, attempt).await.map(Address::ElasticIp)
    }

    /// By the cluster's id, so that what an earlier cluster of this name left behind is never taken.
    fn berth_tags(&self) -> [(&str, &str); 2] {
        [(tags::CLUSTER_ID, &self.spec.cluster_id), (tags::GROUP, &self.instance.launch.group)]
    }

    /// One round of a claim. After any doubtful reply, the next round's search shows who has it.
    async fn claim<T>(
        &self,
        kind: &str,
        tags: &Tags<'_>,
        found: Vec<(Candidate, T)>,
        take: impl AsyncFn(&str) -> Result<()>,
    ) -> Result<T> {
        let (candidates, mut details): (Vec<_>, Vec<_>) = found.into_iter().unzip();
        match choose(&candidates, &self.instance.facts.instance_id) {
            Claim::Held(index) => Ok(details.swap_remove(index)),
            Claim::Take(index) => match take(&candidates[index].id).await {
                Ok(()) => Ok(details.swap_remove(index)),
                Err(problem) if RACES.iter().any(|code| problem.has_code(code)) => Err(problem.transient()),
                Err(problem) if problem.patience == Patience::Brief => {
                    Err(problem.remedy("check that the instance's role and tags are as berth made them"))
                }
                Err(problem) => Err(problem),
            },
            Claim::Wait(obstacle) => Err(Problem::waiting(obstacle)
                .remedy(format!("terminate the holder or release the {kind} from it; berth never takes one by force"))),
            Claim::NotFound => {
                let tags: Vec<_> = tags.iter().map(|(key, value)| format!("{key}={value}")).collect();
                let zone = &self.instance.facts.zone;
                Err(Problem::waiting(format!("no {kind} for {zone} has the tags {}", tags.join(", ")))
                    .remedy(format!("check that the berths stack's {kind} still exists, with its tags")))
            }
        }
    }
}
