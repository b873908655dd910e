//! Files on their way from or to a platform.

use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::{Response, header::CONTENT_DISPOSITION, multipart};

use crate::{Fault, http};

/// For either direction. A platform may take less.
pub const MAX_FILE_BYTES: usize = 20 << 20;
/// The same on each platform that shows images inline.
const MAX_IMAGE_BYTES: usize = 10_000_000;

pub struct File {
    /// Empty if the platform gave none. It may be anything, a path included.
    pub name: String,
    pub bytes: Bytes,
}

impl File {
    /// Stops reading at the limit.
    pub async fn download(response: Response) -> Result<Self, Fault> {
        match response.status() {
            status if status.is_success() => {}
            status if status.is_server_error() => {
                return Err(Fault::Passing(format!("HTTP {status}")));
            }
            status => return Err(Fault::Rejected(format!("HTTP {status}"))),
        }
        let disposition = response.headers().get(CONTENT_DISPOSITION);
        let name =
            disposition.and_then(|value| name_in(&String::from_utf8_lossy(value.as_bytes())));
        let bytes = http::read_body(response, MAX_FILE_BYTES).await?.ok_or_else(Self::too_large)?;
        Ok(Self { name: name.unwrap_or_default(), bytes: bytes.into() })
    }

    pub fn too_large() -> Fault {
        Fault::Rejected(format!("over {} MB", MAX_FILE_BYTES >> 20))
    }

    /// Whether every platform can show it inline.
    pub fn is_picture(&self) -> bool {
        self.bytes.len() <= MAX_IMAGE_BYTES
            && (self.bytes.starts_with(b"\x89PNG") || self.bytes.starts_with(b"\xff\xd8\xff"))
    }

    pub fn form(&self, field: &'static str) -> multipart::Form {
        let name = self.name.replace(|c: char| c.is_control() || matches!(c, '"' | '\\'), "_");
        let part = multipart::Part::stream_with_length(self.bytes.clone(), self.bytes.len() as u64);
        multipart::Form::new().percent_encode_noop().part(field, part.file_name(name))
    }
}

fn name_in(disposition: &str) -> Option<String> {
    let after = |marker| disposition.split_once(marker)?.1.split(';').next();
    let encoded =
        after("filename*=").and_then(|value| value.rsplit('\'').next()).or(after("filename="))?;
    Some(percent_decode_str(encoded.trim().trim_matches('"')).decode_utf8_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_in_either_form() {
        for header in [
            "attachment; filename=\"a.pdf\"; filename*=UTF-8''%E6%8A%A5%201.pdf",
            "attachment; filename=\"%E6%8A%A5 1.pdf\"; size=1",
        ] {
            assert_eq!(name_in(header).unwrap(), "报 1.pdf");
        }
    }
}
