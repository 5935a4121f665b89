//! etcd's membership: a member answers for it, and a controller's API server follows it.

use std::time::Duration;

use berth_plan::{ADMIN, API_SERVER, local_api, paths, unit::Service};
use berth_shared::{membership::Follow, spec::RoleKind};
use tokio::{sync::Mutex, time::sleep};

use super::Watch;
use crate::{
    host::{etcd::Client, files, http, systemd::Systemd},
    member::Member,
    problem::{Context, Result, retry_for},
    steps::etcd::{point_api_server, remember_servers},
};

const LOOK_EVERY: Duration = Duration::from_secs(60);
/// Held in etcd, so that the controllers restart their API servers one at a time.
const TURN: &str = "/berth/api-server-restart";
const TURN_SECONDS: u64 = 240;
const RESTART_PATIENCE: Duration = Duration::from_secs(100);

pub async fn run(watch: &Watch) -> Result<()> {
    match watch.spec.role.kind() {
        RoleKind::Etcd => {
            let member = Member::new(&watch.instance, &watch.spec, &watch.polled);
            let surveys = watch.serve(async |ask| Ok(member.survey(ask).await));
            tokio::try_join!(surveys, watch.serve(async |ask| member.remove(ask).await)).map(drop)
        }
        RoleKind::Controller => {
            // A request that comes during a restart is answered only once that has ended.
            let is_unproven = Mutex::new(false);
            let follow = async || follow(watch, &mut *is_unproven.lock().await).await;
            tokio::try_join!(watch.serve(async |Follow {}| follow().await), keep_following(&follow)).map(drop)
        }
        RoleKind::Worker => Ok(()),
    }
}

/// For when the CLI that changed the record did not live to ask.
async fn keep_following(follow: impl AsyncFn() -> Result<()>) -> Result<()> {
    loop {
        sleep(LOOK_EVERY).await;
        if let Err(problem) = follow().await {
            eprintln!("membership: {problem}");
        }
    }
}

/// The API server reads its endpoints only as it starts. `is_unproven` holds from a restart until it is seen to serve,
/// so that a request after a failed restart fails too.
async fn follow(watch: &Watch, is_unproven: &mut bool) -> Result<()> {
    let endpoints = watch.instance.etcd_record().await?.endpoints;
    let servers = endpoints.join(",");
    // Until the boot has written the environment, the choice is the boot's.
    let is_due = || -> Result<bool> {
        let followed = files::read(paths::ETCD_SERVERS)?;
        Ok(files::read(paths::ETCD_SERVERS_ENVIRONMENT)?.is_some() && followed.as_deref() != Some(servers.as_bytes()))
    };
    while is_due()? {
        let etcd = Client::any_serving(endpoints.iter().map(|url| Client::as_controller(url))).await?;
        let Some(turn) = etcd.lock(TURN, TURN_SECONDS).await? else {
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        eprintln!("membership: restarting the API server with {servers}");
        point_api_server(&servers)?;
        Systemd::connect().await?.restart_if_running(&Service::name_of(API_SERVER)).await?;
        *is_unproven = true;
        remember_servers(&servers)?;
        // After a failure the turn is kept until it expires, so that the other controllers go on serving.
        await_api_server(watch).await?;
        *is_unproven = false;
        etcd.unlock(turn).await?;
    }
    if *is_unproven {
        await_api_server(watch).await?;
        *is_unproven = false;
    }
    Ok(())
}

async fn await_api_server(watch: &Watch) -> Result<()> {
    let instance = &watch.instance;
    let ready = local_api(ADMIN).at("/readyz");
    let serves = async || {
        http::get(&ready).await?;
        match &instance.launch.api_target_group {
            Some(group) => instance.aws.require_healthy_target(group, &instance.facts.instance_id).await,
            None => Ok(()),
        }
    };
    retry_for(RESTART_PATIENCE, serves).await.context("after its restart, the API server does not serve")
}
