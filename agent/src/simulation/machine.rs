//! An instance's devices, as the region's state has them, and the agent's process on it.

use std::path::{Path, PathBuf};

use berth_plan::{decide::disk::Contents, facts::Facts, step::Disk};
use berth_shared::{spec::Filesystem, tags};
use ipnet::Ipv4Net;

use super::{
    ec2::{CLUSTER_ID, ZONE},
    pause,
    region::{Kind, Region, Surface},
};
use crate::{
    aws::{
        Aws,
        ec2::{Interface, Volume},
    },
    berth::{Berth, machine::Machine},
    boot::{
        progress::Progress,
        state::{Address, Store},
    },
    problem::{Problem, Result},
};

/// One run of the agent. Only its store's file outlives it.
pub struct Process {
    pub region: Region,
    pub facts: Facts,
    pub aws: Aws,
    pub store: Store,
    pub progress: Progress,
}

impl Process {
    pub fn start(region: &Region, folder: &Path, instance: &str) -> Self {
        let facts = Facts { instance_id: instance.into(), zone: ZONE.into(), ..Facts::default() };
        let path = folder.join(instance);
        let store = Store::for_instance(&path, Store::saved(&path).unwrap(), facts.clone(), String::new(), || Ok(()));
        let (mut progress, traced, instance) = (Progress::new(None), region.clone(), instance.to_owned());
        progress.journal = Box::new(move |line| traced.lock().note(&instance, line.trim_end()));
        Self { region: region.clone(), aws: region.aws(&facts.instance_id), facts, store: store.unwrap(), progress }
    }

    pub fn berth<'a>(&'a self, group: &'a str) -> Berth<'a, &'a Self> {
        let Self { aws, facts, store, .. } = self;
        let tags = vec![(tags::CLUSTER_ID, CLUSTER_ID), (tags::GROUP, group)];
        Berth { aws, machine: self, facts, store, tags, may_format: true }
    }

    /// Starts a service on the berth that the agent believes it has.
    pub fn serve(&self) {
        let state = self.store.get();
        let address = match state.address.as_ref().unwrap() {
            Address::Interface { interface, .. } => interface.ip,
            Address::ElasticIp(ip) => *ip,
        };
        self.region.lock().serve(&self.facts.instance_id, &state.volume.as_ref().unwrap().id, address);
    }

    fn has(&self, id: &str) -> bool {
        self.region.lock().resource(id).is_attached_to(&self.facts.instance_id)
    }

    async fn appearance_of(&self, id: &str) {
        while !self.has(id) {
            pause(250..251).await;
        }
    }

    pub fn disk(&self) -> Result<(String, Surface)> {
        let region = self.region.lock();
        let mut volumes = region.resources.iter().filter(|resource| resource.kind == Kind::Volume);
        let volume = volumes.find(|volume| volume.is_attached_to(&self.facts.instance_id));
        volume.map(|volume| (volume.id.clone(), volume.surface)).ok_or_else(|| Problem::fatal("no such device"))
    }
}

impl Machine for &Process {
    fn device(&self, volume: &Volume) -> Option<PathBuf> {
        self.has(&volume.id).then(|| "/dev/nvme1n1".into())
    }

    async fn await_device(&self, volume: &Volume) -> Result<PathBuf> {
        self.appearance_of(&volume.id).await;
        Ok("/dev/nvme1n1".into())
    }

    fn link(&self, _: &str, _: &Path) -> Result<()> {
        Ok(())
    }

    async fn contents(&self, _: &str) -> Result<Contents> {
        pause(10..50).await;
        Ok(match self.disk()?.1 {
            Surface::Blank | Surface::Damaged | Surface::DamagedCopy => Contents::Blank,
            _ => Contents::Filesystem { kind: self.region.lock().filesystem.name().into(), label: None },
        })
    }

    fn is_half_made(&self, _: &str) -> Result<bool> {
        Ok(self.disk()?.1 == Surface::HalfMade)
    }

    /// mkfs.ext4 writes its signature last, and mkfs.xfs first.
    async fn format(&self, disk: &Disk) -> Result<()> {
        let (id, surface) = self.disk()?;
        if matches!(surface, Surface::Used | Surface::Damaged | Surface::DamagedCopy) {
            self.region.lock().breach(&self.facts.instance_id, format!("formats {id}, which has data"));
        }
        let meanwhile = if disk.filesystem == Filesystem::Xfs { Surface::HalfMade } else { Surface::Blank };
        for (surface, millis) in [(meanwhile, 200..2_000), (Surface::Empty, 10..50)] {
            self.region.lock().resource(&id).surface = surface;
            pause(millis).await;
        }
        Ok(())
    }

    async fn primary_interface_id(&self) -> Result<String> {
        Ok(format!("eni-of-{}", self.facts.instance_id))
    }

    async fn reserve(&self, _: impl Iterator<Item = &str>) -> Result<()> {
        Ok(())
    }

    async fn await_interface(&self, interface: &Interface) -> Result<Ipv4Net> {
        self.appearance_of(&interface.id).await;
        Ok("10.0.1.0/24".parse()?)
    }

    async fn bring_up(&self, interface: &Interface, _: Ipv4Net) -> Result<()> {
        self.appearance_of(&interface.id).await;
        pause(1..10).await;
        Ok(())
    }
}
