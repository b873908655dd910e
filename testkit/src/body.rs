//! Reads a request's body, whether it is JSON, a form or multipart.

use axum::{
    Form,
    body::{Body, Bytes},
    extract::{FromRequest, Multipart, Request},
    http::{HeaderMap, Method},
};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Upload {
    /// Of the form.
    pub field: String,
    pub name: String,
    pub bytes: Vec<u8>,
}

/// In a form, a field that is JSON counts as that, unless it is one of the platforms' text fields.
pub async fn read(headers: &HeaderMap, bytes: &Bytes) -> (Value, Option<Upload>) {
    let Some(kind) = headers
        .get("content-type")
        .filter(|kind| String::from_utf8_lossy(kind.as_bytes()).contains("form"))
    else {
        return (serde_json::from_slice(bytes).unwrap_or_default(), None);
    };
    let request = || {
        Request::builder()
            .method(Method::POST)
            .header("content-type", kind)
            .body(Body::from(bytes.clone()))
            .unwrap()
    };
    let (mut fields, mut upload) = (
        Form::<Vec<(String, String)>>::from_request(request(), &())
            .await
            .map(|Form(fields)| fields)
            .unwrap_or_default(),
        None,
    );
    if let Ok(mut form) = Multipart::from_request(request(), &()).await {
        while let Some(part) = form.next_field().await.unwrap() {
            let field = part.name().unwrap().to_owned();
            // Feishu's SDK gives its file no name.
            match part.file_name().or((field == "file").then_some("")).map(str::to_owned) {
                Some(name) => {
                    upload = Some(Upload { field, name, bytes: part.bytes().await.unwrap().into() })
                }
                None => fields.push((field, part.text().await.unwrap())),
            }
        }
    }
    let typed = |(key, text): (String, String)| {
        let value = serde_json::from_str(&text)
            .ok()
            .filter(|_| !matches!(key.as_str(), "text" | "file_name"));
        (key, value.unwrap_or(Value::String(text)))
    };
    (fields.into_iter().map(typed).collect(), upload)
}
