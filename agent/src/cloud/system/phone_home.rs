//! Posts `phone_home`'s form.

use std::{fs, time::Duration};

use backon::Retryable;
use berth_cloud::modules::phone_home::{ABSENT, Call, Source};
use reqwest::{Response, header::CONTENT_TYPE};

use crate::{
    cloud::{fetch, host::Host},
    problem::{Context, Result},
};

const PAUSE: Duration = Duration::from_secs(3);

pub async fn post(host: &Host, call: &Call) -> Result<()> {
    let fields = call.fields.iter().map(|(name, source)| match source {
        Source::Text(text) => (name, text.clone()),
        Source::File(path) => {
            let unread = |error| {
                host.warn(format!("phone_home: {path} cannot be read: {error}"));
                ABSENT.into()
            };
            (name, fs::read_to_string(path).unwrap_or_else(unread))
        }
    });
    let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    let client = fetch::client()?;
    let send = async || {
        let request = client.post(&call.url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        request
            .body(form.clone())
            .send()
            .await
            .and_then(Response::error_for_status)
            .map_err(reqwest::Error::without_url)
    };
    let sent = send.retry(fetch::evenly(call.tries, PAUSE)).when(|error| !error.is_builder()).await;
    sent.map(drop).context(format!("phone_home: posting to {}", call.host()))
}
