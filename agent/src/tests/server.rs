//! One server that stands in for the metadata service, AWS or a proxy, and remembers what it was asked.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};

use crate::aws::{Aws, imds::Imds, settings};

/// In place of a status: the connection is closed with no answer.
pub const HANG_UP: u16 = 0;

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets each request's first line and its body, as one text.
    pub fn start(mut answer: impl FnMut(&str) -> (u16, String) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        let mut exchange = move |mut stream: TcpStream| {
            let request = read(&stream)?;
            let (status, body) = answer(&request);
            requests.lock().unwrap().push(request);
            match status {
                HANG_UP => Ok(()),
                _ => write!(
                    stream,
                    "HTTP/1.1 {status} x\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                    body.len()
                ),
            }
        };
        thread::spawn(move || listener.incoming().for_each(|stream| drop(stream.and_then(&mut exchange))));
        server
    }

    /// Gives these replies in turn, and the last from then on.
    pub fn replying(replies: &[(u16, &str)]) -> Self {
        let mut replies: Vec<_> = replies.iter().map(|(status, body)| (*status, (*body).to_owned())).collect();
        Self::start(move |_| if replies.len() > 1 { replies.remove(0) } else { replies[0].clone() })
    }

    pub fn imds(&self) -> Imds {
        Imds::new(self.url.clone()).unwrap()
    }

    pub fn aws(&self) -> Aws {
        let keys = SharedCredentialsProvider::new(Credentials::new("id", "secret", None, None, "test"));
        Aws(settings("eu-west-1").credentials_provider(keys).endpoint_url(&self.url).build())
    }

    /// The requests so far that hold `text`.
    pub fn heard(&self, text: &str) -> Vec<String> {
        self.requests.lock().unwrap().iter().filter(|request| request.contains(text)).cloned().collect()
    }

    /// Lets `work` go on until `text` has been heard so many times. It must not end before.
    pub async fn outlasts(&self, text: &str, times: usize, work: impl Future<Output: std::fmt::Debug>) {
        let enough = async {
            while self.heard(text).len() < times {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            heard = tokio::time::timeout(Duration::from_secs(60), enough) => heard.expect(text),
            ended = work => panic!("it ended with {ended:?}"),
        }
    }
}

fn read(stream: &TcpStream) -> io::Result<String> {
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    let mut request = format!("{}\n", head.first().ok_or(io::ErrorKind::UnexpectedEof)?);
    reader.take(length.unwrap_or(0)).read_to_string(&mut request)?;
    Ok(request)
}
