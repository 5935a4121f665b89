//! A whole drain, against a group that holds the instance and an API that is out of reach.

use berth_shared::{drain::HEARTBEAT_TIMEOUT_SECONDS, user_data::Launch};

use super::*;
use crate::{
    boot::{saved_bundle, state::Store},
    tests::{is_isolated, open::sample, server::Server},
};

fn terminating(request: &str) -> (u16, String) {
    let held = "<LifecycleState>Terminating:Wait</LifecycleState><AutoScalingGroupName>g</AutoScalingGroupName>";
    let result = format!("<AutoScalingInstances><member>{held}</member></AutoScalingInstances>");
    match request.split(['=', '&']).skip_while(|word| !word.ends_with("Action")).nth(1) {
        Some(call) => (200, format!("<{call}Response><{call}Result>{result}</{call}Result></{call}Response>")),
        None if request.contains("/spot/") => (404, String::new()),
        None if request.contains("/latest/") => (200, "Terminated".into()),
        None => (200, String::new()),
    }
}

fn instance(server: &Server, folder: &std::path::Path) -> Instance {
    let (launch, facts) =
        (Launch::parse(&sample("full/user-data/pool-spot")).unwrap(), berth_plan::facts::Facts::default());
    let store = Store::for_instance(&folder.join("state"), None, facts.clone(), String::new(), || Ok(())).unwrap();
    let (imds, aws) = (server.imds(), server.aws());
    Instance { bucket: aws.bucket("bucket"), facts, launch, boot: BootKind::First, store, imds, aws }
}

// DRAIN-1
#[tokio::test]
async fn heartbeats_keep_the_hook_open() {
    let (server, folder, now) = (Server::start(terminating), tempfile::tempdir().unwrap(), OffsetDateTime::now_utc());
    let (instance, drain) =
        (instance(&server, folder.path()), Sender::new(Drain::new("i-1", "g", Cause::Termination, now, now)));
    let mut beats = drain.subscribe();
    let three_beats = async {
        for _ in 0..3 {
            tokio::time::timeout(Duration::from_secs(20), beats.changed()).await.expect("a heartbeat").unwrap();
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(HEARTBEAT_TIMEOUT_SECONDS / 2)).await;
            tokio::time::resume();
        }
    };
    tokio::select! {
        () = three_beats => assert!(server.heard("Action=RecordLifecycleActionHeartbeat").len() >= 3),
        never = hook::keep_open(&instance, &drain) => match never {},
    }
}

// DRAIN-1
#[tokio::test]
async fn a_drain_that_times_out_is_reported_and_still_completes_the_hook() {
    if !is_isolated("") {
        return;
    }
    let (server, folder) = (Server::start(terminating), tempfile::tempdir().unwrap());
    let instance = instance(&server, folder.path());
    let mut spec = saved_bundle(&instance.launch).unwrap().unwrap();
    spec.role.node_mut().unwrap().tuning.drain_seconds = 1;

    run(&Watch { polled: instance.bucket.clone(), instance, spec, inbox: Default::default() }).await.unwrap();
    assert!(!server.heard(r#""state": "timedOut""#).is_empty(), "{:#?}", server.heard(""));
    assert_eq!(server.heard("Action=CompleteLifecycleAction").len(), 1);
}
