//! Arrays, the instance store and EFS.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use berth_plan::{
    decide::array::{Assembly, assemble},
    step::Array,
    unit,
};
use berth_shared::{mount, spec::UnitCommand};
use tokio::{net::TcpStream, time::timeout};

use crate::{
    boot::progress::StepLog,
    host::{
        block::{self, Devices},
        files, programs, raid,
    },
    problem::{Context, Pace, Patience, Problem, Result},
    steps::Node,
};

const NFS_PORT: u16 = 2049;
const CONNECT_TIME: Duration = Duration::from_secs(5);

impl Node<'_> {
    pub(super) fn find_instance_disk(&self, log: &StepLog<'_>, index: usize, link: &str) -> Result<()> {
        let Some(device) = Devices::live().instance_store().into_iter().nth(index) else {
            return Err(Problem::fatal(format!(
                "this {} has no NVMe instance store",
                self.instance.facts.instance_type
            ))
            .remedy("choose a type that has one, such as m6id.large, or remove instanceStore"));
        };
        log.note(device.display().to_string());
        files::link(link, &device)
    }

    pub(super) async fn assemble_array(&self, log: &StepLog<'_>, array: &Array) -> Result<()> {
        let (Array { name, link, .. }, store) = (array, &self.instance.store);
        let (mut contents, mut devices) = (Vec::new(), Vec::new());
        for member in &array.members {
            contents.push((member.as_str(), block::contents(member).await.context(member)?));
            devices.push(fs::canonicalize(member).context(member)?);
        }
        match assemble(name, &contents, &self.berth.history(name, array.origin)) {
            Assembly::Assemble => log.note("already made"),
            Assembly::Create => {
                store.update(|state| state.formatting.insert(name.clone()))?;
                raid::create(name, &devices).await.context(name)?;
                log.note("created");
            }
            Assembly::Refuse(reason) => {
                return Err(Problem::fatal(format!("the array {name} {reason}"))
                    .remedy("berth has not written to its disks; see what is on them, or replace the instance"));
            }
        }
        store.update(|state| (state.formatting.remove(name), state.formatted.insert(name.clone())))?;
        // A disk is busy for a moment while udev looks at it.
        let briefly = |problem| Problem { patience: Patience::Brief, ..problem };
        let device = log.retry(Pace::Local, async || raid::assemble(name, &devices).await.map_err(briefly)).await;
        files::link(link, &device.context(name)?)
    }

    /// The copy keeps what the image has there, such as container images.
    pub(super) async fn relocate(&self, folder: &str, home: &str) -> Result<()> {
        if is_same(folder, home) {
            return Ok(());
        }
        for unit in ["kubelet.service", "containerd.service"] {
            self.systemd.run(UnitCommand::Stop, unit).await?;
        }
        if !Path::new(home).exists() {
            let draft = files::draft_of(Path::new(home));
            files::if_present(fs::remove_dir_all(&draft)).and_then(|_| fs::create_dir_all(folder)).context(folder)?;
            programs::run("cp", [PathBuf::from("-a"), format!("{folder}/.").into(), draft.clone()]).await?;
            programs::run("sync", [Path::new("-f"), &draft]).await?;
            files::publish(&draft, Path::new(home)).context(home)?;
        }
        self.systemd.run(UnitCommand::Start, &mount::unit_name(folder)).await?;
        if is_same(folder, home) {
            return Ok(());
        }
        Err(Problem::fatal(format!("another filesystem is mounted at {folder}"))
            .remedy("take it out of fstab, or out of instanceStore.holds"))
    }

    /// A new mount target takes a while to appear in DNS. Knocking first tells that from a closed port.
    pub(super) async fn mount_nfs(&self, log: &StepLog<'_>, server: &str, path: &str) -> Result<()> {
        let reach = async || {
            let stream = timeout(CONNECT_TIME, TcpStream::connect((server, NFS_PORT))).await.context(server)?;
            stream.and_then(|stream| stream.peer_addr()).context(server)
        };
        let remedy = "check that the file system has a mount target in this zone, which admits this node on port 2049";
        let attempt = async || reach().await.remedy(remedy).map_err(Problem::transient);
        let file = unit::nfs_mount(server, log.retry(Pace::Remote, attempt).await?.ip(), path);
        files::write(&file.path, &file.content, file.mode)?;
        self.systemd.reload().await?;
        self.systemd.run(UnitCommand::Start, &mount::unit_name(path)).await
    }
}

fn is_same(one: &str, other: &str) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    identity(one).is_some_and(|one| identity(other) == Some(one))
}
