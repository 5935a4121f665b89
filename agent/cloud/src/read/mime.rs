//! One MIME entity: its headers, and its body or parts.
//!
//! A mail parser reads the headers only. On bodies it would convert character sets, which user-data declares wrongly
//! as a rule, and find boundaries in the middle of a script's lines.

use mail_parser::{MessageParser, MimeHeaders, decoders::quoted_printable::quoted_printable_decode};

use super::{decode, form::after_marker};

const MAX_HEAD_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Headers {
    /// In lower case.
    pub mime_type: Option<String>,
    pub filename: Option<String>,
    pub merge_type: Option<String>,
    pub launch_index: Option<i64>,
}

pub struct Entity<'a> {
    pub headers: Headers,
    boundary: Option<String>,
    encoding: String,
    body: &'a [u8],
}

pub fn is_mime(bytes: &[u8]) -> bool {
    let is_telling = |line| ["mime-version:", "content-type:"].iter().any(|name| after_marker(line, name).is_some());
    lines(cut_head(bytes.trim_ascii_start()).0).any(is_telling)
}

impl<'a> Entity<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, String> {
        let (head, body) = cut_head(bytes);
        if head.len() > MAX_HEAD_BYTES {
            return Err(format!("MIME headers are over {} KiB; end them with an empty line", MAX_HEAD_BYTES >> 10));
        }
        let mut head: Vec<u8> = lines(head).flat_map(|line| [line.trim_ascii_end(), b"\n"].concat()).collect();
        head.push(b'\n');
        let message = MessageParser::new().with_mime_headers().parse_headers(&head);
        let Some(message) = message.filter(|message| !message.parts.is_empty()) else {
            return Ok(Self { headers: Headers::default(), boundary: None, encoding: String::new(), body });
        };
        let header = |name: &str| {
            let mut headers = message.headers_raw();
            headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim().to_owned())
        };
        let content_type = message.content_type();
        let headers = Headers {
            mime_type: content_type
                .and_then(|it| Some(format!("{:.40}/{:.60}", it.ctype(), it.subtype()?).to_ascii_lowercase())),
            filename: message.attachment_name().map(str::to_owned),
            merge_type: header("merge-type").or_else(|| header("x-merge-type")),
            launch_index: header("launch-index").and_then(|index| index.parse().ok()),
        };
        let boundary = content_type.and_then(|it| it.attribute("boundary")).map(str::to_owned);
        let encoding = header("content-transfer-encoding").unwrap_or_default().to_ascii_lowercase();
        Ok(Self { headers, boundary, encoding, body })
    }

    pub fn is_multipart(&self) -> bool {
        self.headers.mime_type.as_ref().is_some_and(|name| name.starts_with("multipart/"))
    }

    pub fn body(&self) -> Result<Vec<u8>, String> {
        let body = match self.encoding.as_str() {
            "base64" => decode::base64(self.body),
            "quoted-printable" => quoted_printable_decode(self.body),
            _ => Some(self.body.to_vec()),
        };
        body.ok_or_else(|| format!("a part is not the {} that its Content-Transfer-Encoding says", self.encoding))
    }

    /// The closing boundary may be missing. `None` if no line is the boundary.
    pub fn parts(&self) -> Option<Vec<&'a [u8]>> {
        let delimiter = format!("--{}", self.boundary.as_ref()?.trim_end());
        let (mut parts, mut start, mut offset) = (Vec::new(), None, 0);
        for line in lines(self.body) {
            if let Some(rest @ (b"" | b"--")) = line.trim_ascii_end().strip_prefix(delimiter.as_bytes()) {
                parts.extend(start.map(|start| without_last_line_end(&self.body[start..offset])));
                if !rest.is_empty() {
                    return start.map(|_| parts);
                }
                start = Some(offset + line.len());
            }
            offset += line.len();
        }
        parts.push(without_last_line_end(&self.body[start?..]));
        Some(parts)
    }
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

/// That line end belongs to the boundary.
fn without_last_line_end(part: &[u8]) -> &[u8] {
    part.strip_suffix(b"\r\n").or(part.strip_suffix(b"\n")).unwrap_or(part)
}

/// The head ends at an empty line or, where that was forgotten, at the first line that is no header.
fn cut_head(bytes: &[u8]) -> (&[u8], &[u8]) {
    let envelope = lines(bytes).next().filter(|line| line.starts_with(b"From ")).unwrap_or_default();
    let (bytes, mut end) = (&bytes[envelope.len()..], 0);
    for line in lines(bytes) {
        if line.trim_ascii().is_empty() {
            return (&bytes[..end], &bytes[end + line.len()..]);
        }
        let name = line.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte)).count();
        let is_header = name > 0 && line.get(name) == Some(&b':');
        let is_folded = end > 0 && line[0].is_ascii_whitespace();
        if !is_header && !is_folded || end > MAX_HEAD_BYTES {
            break;
        }
        end += line.len();
    }
    bytes.split_at(end)
}
