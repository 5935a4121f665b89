//! The server's side of the command line.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixListener,
};

use crate::{
    account::{Account, Kind, Resource, instances::State, principals::OPERATOR, seed::Seed},
    args::{FaultRequest, Request},
    eks,
    host::{changes, vm},
    plain,
    server::Lab,
};

pub async fn serve(lab: &'static Lab, listener: UnixListener) -> Result<()> {
    loop {
        let (mut socket, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut request = Vec::new();
            socket.read_to_end(&mut request).await?;
            let reply = answer(lab, serde_json::from_slice(&request)?).await.map_err(|error| format!("{error:#}"));
            socket.write_all(&serde_json::to_vec(&reply)?).await
        });
    }
}

async fn answer(lab: &'static Lab, request: Request) -> Result<Value> {
    match request {
        Request::Instances => return Ok(instances(&lab.account())),
        Request::Volumes => return Ok(volumes(lab)),
        Request::Addresses => return Ok(addresses(&lab.account())),
        Request::Stacks => return Ok(stacks(&lab.account())),
        Request::Seed(seed) => return sow(lab, seed).await,
        Request::SignIn { person } => return Ok(lab.account().sign_in(&person)?),
        Request::Fault(FaultRequest::Add(fault)) => lab.account().add_fault(*fault)?,
        Request::Fault(FaultRequest::Clear) => lab.account().clear_faults(),
        Request::Terminate { instance } => lab.account().instance_mut(&instance)?.terminate(),
        Request::ScaleIn { instance } => lab.account().scale_in(&instance)?,
        Request::Interrupt { instance, seconds } => {
            lab.account().interrupt(&instance, Duration::from_secs(seconds.into()))?
        }
        Request::LoseVolume { volume } => {
            lab.account().lose_volume(&volume)?;
            lab.until(|account| account.find(Kind::Volume, &volume).is_none().then_some(())).await;
        }
        Request::LoseZone { zone } => {
            lab.account().lose_zone(&zone)?;
            let is_empty = |account: &mut Account| {
                account.instances.values().all(|one| one.zone != zone || one.state == State::Terminated).then_some(())
            };
            lab.until(is_empty).await;
        }
        Request::Scale { stack, size } => scale(&mut lab.account(), &stack, size)?,
        Request::Reboot { instance, power_cut } => {
            lab.account().instance_mut(&instance)?;
            let is_machine = vm::is_machine(&lab.account(), &instance);
            ensure!(is_machine || !power_cut, "{instance} shares the host's kernel, so it has no power to cut");
            let boots = lab.account().instance_mut(&instance)?.reboot(power_cut)?;
            booted(lab, &instance, boots).await?;
        }
        Request::Launch(request) => return launched(lab, plain::launch(lab, request)?).await,
        Request::Relaunch { instance, identity } => {
            return launched(lab, plain::relaunch(lab, &instance, identity).await?).await;
        }
        Request::Changes { instance } => return tokio::task::block_in_place(|| changes::list(lab, &instance)),
    }
    Ok(Value::Null)
}

async fn sow(lab: &'static Lab, seed: Seed) -> Result<Value> {
    let Seed::EksCluster { name, .. } = &seed else {
        lab.account().seed(seed);
        return Ok(Value::Null);
    };
    let (name, creator) = (name.clone(), lab.account().arn("iam", &format!("user/{OPERATOR}")));
    ensure!(lab.account().find(Kind::Cluster, &name).is_none(), "the cluster {name} exists");
    lab.account().seed(seed);
    eks::start(lab, &name, &creator).await?;
    Ok(eks::describe(&lab.account(), &name)?)
}

async fn launched(lab: &Lab, id: String) -> Result<Value> {
    booted(lab, &id, 0).await?;
    Ok(id.into())
}

async fn booted(lab: &Lab, id: &str, boots_before: usize) -> Result<()> {
    let outcome = lab.until(|account| {
        let instance = &account.instances[id];
        (instance.boots > boots_before || instance.state == State::Terminated).then_some(instance.state)
    });
    ensure!(outcome.await != State::Terminated, "{id} did not boot; see logs/lab.log and `console {id}`");
    Ok(())
}

fn scale(account: &mut Account, stack: &str, size: usize) -> Result<()> {
    let group = account.stack(stack)?.resources.values().find(|resource| resource.kind == Kind::Group);
    let id = group.with_context(|| format!("stack {stack} has no Auto Scaling group"))?.id.clone();
    Ok(account.set_capacity(&id, size)?)
}

fn instances(account: &Account) -> Value {
    let mut all: Vec<_> = account.instances.values().collect();
    all.sort_by_key(|instance| instance.number);
    let rows = all.into_iter().map(|instance| {
        json!({
            "id": instance.id, "state": instance.state.name(), "stack": instance.stack(), "tags": instance.tags,
            "type": instance.data["InstanceType"], "spot": instance.is_spot(), "zone": instance.zone, "privateIp": instance.ip, "publicIp": account.public_ip(&instance.interface),
            "launchTime": instance.launched, "boots": instance.boots, "pid": instance.init, "machine": vm::is_machine(account, &instance.id),
            "lifecycle": instance.membership.is_some().then(|| instance.lifecycle_state()), "hook": instance.wait(),
        })
    });
    rows.collect()
}

fn volumes(lab: &Lab) -> Value {
    let account = lab.account();
    let rows = account.all(Kind::Volume).filter(|volume| !volume.is_built_in()).map(|volume| {
        json!({
            "id": volume.id, "state": volume.state(), "tags": volume.tags, "holder": volume.holder(),
            "zone": volume.text("AvailabilityZone"), "file": lab.folder.volume(&volume.id), "appeared": appeared(volume),
        })
    });
    rows.collect()
}

fn addresses(account: &Account) -> Value {
    let elastic = account.all(Kind::Address).map(|address| {
        let interface = address.associated.as_ref().and_then(|id| account.find(Kind::Interface, id));
        let holder = interface.and_then(|interface| interface.holder()).or(address.associated.as_deref());
        json!({ "id": address.id, "ip": address.public_ip, "tags": address.tags, "holder": holder })
    });
    let interfaces = account.all(Kind::Interface).filter(|interface| !interface.is_built_in()).map(|interface| {
        json!({
            "id": interface.id, "ip": interface.ip, "tags": interface.tags, "holder": interface.holder(),
            "appeared": appeared(interface),
        })
    });
    elastic.chain(interfaces).collect()
}

fn appeared(resource: &Resource) -> Option<&String> {
    resource.attachment.as_ref()?.appeared.as_ref()
}

fn stacks(account: &Account) -> Value {
    let rows = account.stacks.iter().filter(|stack| !stack.is_deleted());
    rows.map(|stack| json!({ "name": stack.name, "status": stack.status, "signals": stack.signals })).collect()
}
