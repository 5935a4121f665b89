//! `berth destroy`, against an account in which something that berth did not make is in a subnet.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use crate::sandbox::Sandbox;

/// It has only the network stack.
struct Account {
    cluster_id: String,
    is_blocked: bool,
    /// The stack's states, oldest first.
    history: Vec<&'static str>,
    /// The calls that do more than read.
    changes: Vec<String>,
}

impl Account {
    fn answer(&mut self, action: &str) -> String {
        let Self { cluster_id, history, .. } = self;
        let result = match action {
            "GetCallerIdentity" => "<Account>111122223333</Account><Arn>arn</Arn>".into(),
            "DescribeStacks" => {
                let tag = |key, value| format!("<member><Key>{key}</Key><Value>{value}</Value></member>");
                format!(
                    "<Stacks><member><StackId>id</StackId><StackName>demo-network</StackName>\
                     <StackStatus>{}</StackStatus><Tags>{}{}</Tags></member></Stacks>",
                    history[history.len() - 1],
                    tag("berth:cluster", "demo"),
                    tag("berth:cluster-id", cluster_id),
                )
            }
            "DescribeStackEvents" => {
                format!(
                    "<StackEvents>{}</StackEvents>",
                    history.iter().enumerate().rev().map(events).collect::<String>()
                )
            }
            "DescribeVolumes" => return "<DescribeVolumesResponse/>".into(),
            "DescribeNetworkInterfaces" => {
                let item = "<networkInterfaceId>eni-1</networkInterfaceId><description>ELB net/shop</description>";
                return format!(
                    "<{action}Response><networkInterfaceSet><item>{item}</item></networkInterfaceSet></{action}Response>"
                );
            }
            _ => {
                self.changes.push(action.into());
                history.push("DELETE_IN_PROGRESS");
                history.push(if self.is_blocked { "DELETE_FAILED" } else { "DELETE_COMPLETE" });
                String::new()
            }
        };
        format!("<{action}Response><{action}Result>{result}</{action}Result></{action}Response>")
    }
}

/// The stack's, and before that its subnet's.
fn events((index, status): (usize, &&str)) -> String {
    let event = |(id, kind)| {
        format!(
            "<member><EventId>{index}-{id}</EventId><StackId>id</StackId><PhysicalResourceId>{id}</PhysicalResourceId>\
             <ResourceType>{kind}</ResourceType><ResourceStatus>{status}</ResourceStatus></member>"
        )
    };
    [("id", "AWS::CloudFormation::Stack"), ("subnet-1", "AWS::EC2::Subnet")].map(event).concat()
}

fn serve(account: Arc<Mutex<Account>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let (mut reader, mut form) = (BufReader::new(&stream), String::new());
            let head: Vec<_> = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
            let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            reader.take(length.unwrap()).read_to_string(&mut form).unwrap();
            let body = account.lock().unwrap().answer(form.split(['=', '&']).nth(1).unwrap());
            write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
                .unwrap();
        }
    });
    url
}

// DEL-1
#[test]
fn a_blocked_deletion_fails_names_the_blocker_spares_it_and_can_be_resumed() {
    let sandbox = Sandbox::with_file();
    let lock = sandbox.full_lock();
    sandbox.write("berth.lock", lock.to_bytes());
    let (history, changes) = (vec!["CREATE_COMPLETE"], Vec::new());
    let account = Arc::new(Mutex::new(Account { cluster_id: lock.cluster_id, is_blocked: true, history, changes }));
    let url = serve(account.clone());
    let destroy = || {
        let output = sandbox.command("destroy --yes").env("AWS_ENDPOINT_URL", &url).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };

    let (code, said) = destroy();
    assert!(code == Some(1) && said.contains("in use by eni-1 (ELB net/shop)"), "{said}");
    account.lock().unwrap().is_blocked = false;
    let (code, said) = destroy();
    assert!(code == Some(0) && said.contains("destroyed demo"), "{said}");
    assert_eq!(account.lock().unwrap().changes, ["DeleteStack"; 2]);
}
