//! The long connection's frames, which are protobuf, and the joining of events that come in parts.

use std::collections::{BTreeMap, VecDeque};

const CONTROL: i32 = 0;
const DATA: i32 = 1;

const MAX_PARTS: usize = 64;
/// An event whose parts never all come is sent again, so the oldest may simply be forgotten.
const MAX_UNFINISHED: usize = 16;

/// proto2: the first four fields are written even when they are zero.
#[derive(Clone, PartialEq, prost::Message)]
pub struct Frame {
    #[prost(uint64, required, tag = "1")]
    seq_id: u64,
    #[prost(uint64, required, tag = "2")]
    log_id: u64,
    #[prost(int32, required, tag = "3")]
    service: i32,
    #[prost(int32, required, tag = "4")]
    method: i32,
    #[prost(message, repeated, tag = "5")]
    headers: Vec<Header>,
    #[prost(string, optional, tag = "6")]
    payload_encoding: Option<String>,
    #[prost(string, optional, tag = "7")]
    payload_type: Option<String>,
    #[prost(bytes = "vec", optional, tag = "8")]
    pub payload: Option<Vec<u8>>,
    #[prost(string, optional, tag = "9")]
    log_id_new: Option<String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Header {
    #[prost(string, required, tag = "1")]
    key: String,
    #[prost(string, required, tag = "2")]
    value: String,
}

impl Frame {
    pub fn ping(service: i32) -> Self {
        let headers = vec![Header { key: "type".into(), value: "ping".into() }];
        Self { service, method: CONTROL, headers, ..Self::default() }
    }

    pub fn is_pong(&self) -> bool {
        self.method == CONTROL && self.header("type") == Some("pong")
    }

    pub fn is_event(&self) -> bool {
        self.method == DATA && self.header("type") == Some("event")
    }

    /// The acknowledgement is the frame itself, with another payload. 500 asks for the event again.
    pub fn into_ack(mut self, code: u16, milliseconds: u128) -> Self {
        self.headers.push(Header { key: "biz_rt".into(), value: milliseconds.to_string() });
        Self { payload: Some(format!(r#"{{"code":{code}}}"#).into()), ..self }
    }

    fn header(&self, key: &str) -> Option<&str> {
        self.headers.iter().find(|header| header.key == key).map(|header| header.value.as_str())
    }
}

/// Parts may come in any order, and may be cut within a character.
#[derive(Default)]
pub struct Joiner(VecDeque<(String, BTreeMap<usize, Vec<u8>>)>);

impl Joiner {
    /// The whole event, if this frame completes it.
    pub fn add(&mut self, frame: &Frame) -> Option<Vec<u8>> {
        let number = |key| frame.header(key).and_then(|value| value.parse::<usize>().ok());
        let (count, position) = (number("sum").unwrap_or(1).max(1), number("seq").unwrap_or(0));
        if position >= count || count > MAX_PARTS {
            return None;
        }
        let id = frame.header("message_id").unwrap_or_default();
        let begun =
            self.0.iter().position(|(other, _)| other == id).and_then(|index| self.0.remove(index));
        let (id, mut parts) = begun.unwrap_or_else(|| (id.to_owned(), BTreeMap::new()));
        parts.insert(position, frame.payload().to_vec());
        if parts.len() >= count {
            return Some(parts.into_values().flatten().collect());
        }
        self.0.push_front((id, parts));
        self.0.truncate(MAX_UNFINISHED);
        None
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;
    use serde_json::Value;

    use super::*;

    fn decode(case: &Value) -> Result<Frame, prost::DecodeError> {
        Frame::decode(hex::decode(case["hex"].as_str().unwrap()).unwrap().as_slice())
    }

    #[test]
    fn every_socket_vector_has_its_expected_reading() {
        let vectors: Value = serde_json::from_str(include_str!("../vectors.json")).unwrap();
        let vectors = &vectors["websocket"];
        assert_eq!(
            hex::encode(Frame::ping(33_554_540).encode_to_vec()),
            vectors["client_ping"]["hex"]
        );
        assert!(decode(&vectors["server_pong"]).unwrap().is_pong());
        assert!(decode(&vectors["malformed"][0]).is_err());

        for case in vectors["deliveries"].as_array().unwrap() {
            let mut joiner = Joiner::default();
            let frames = case["server_frames"]
                .as_array()
                .unwrap()
                .iter()
                .map(|frame| decode(frame).unwrap());
            let whole: Vec<_> = frames
                .filter(Frame::is_event)
                .filter_map(|frame| Some((joiner.add(&frame)?, frame)))
                .collect();
            let [(payload, last)] = &whole[..] else { panic!("{}", case["name"]) };
            assert_eq!(str::from_utf8(payload).unwrap(), case["expect_payloads"][0]);

            let ack = last.clone().into_ack(200, 0);
            assert_eq!(ack.payload(), br#"{"code":200}"#);
            assert_eq!(
                ack,
                Frame { payload: ack.payload.clone(), ..decode(&case["sdk_acks"][0]).unwrap() }
            );
        }
    }
}
