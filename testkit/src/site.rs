use std::collections::HashMap;

use axum::{
    Router,
    body::Body,
    extract::{Query, State},
    http::{HeaderMap, Method, Uri},
    response::Response,
};

use crate::loopback::{Shared, serve};

/// A web server whose pages a test sets. A path with no page gets 404, and `/hang` no answer.
#[derive(Clone)]
pub struct FakeSite {
    pub url: String,
    pages: Shared<HashMap<String, Page>>,
    visits: Shared<Vec<Visit>>,
}

#[derive(Clone)]
struct Page {
    status: u16,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct Visit {
    pub method: Method,
    pub path: String,
    pub query: HashMap<String, String>,
    pub headers: HeaderMap,
    pub body: String,
}

impl FakeSite {
    pub async fn start() -> Self {
        serve(|url| {
            let fake = Self { url, pages: Shared::default(), visits: Shared::default() };
            (fake.clone(), Router::new().fallback(answer).with_state(fake))
        })
        .await
    }

    /// With its port.
    pub fn host(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Returns its URL.
    pub fn put(
        &self,
        path: &str,
        status: u16,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> String {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        self.pages.lock().insert(path.into(), Page { status, headers, body: body.as_ref().into() });
        format!("{}{path}", self.url)
    }

    pub fn html(&self, path: &str, body: impl AsRef<[u8]>) -> String {
        self.put(path, 200, &[("content-type", "text/html")], body)
    }

    pub fn redirect(&self, path: &str, to: &str) -> String {
        self.put(path, 302, &[("location", to)], "")
    }

    pub fn visits(&self) -> Vec<Visit> {
        self.visits.lock().clone()
    }
}

async fn answer(
    State(fake): State<FakeSite>,
    method: Method,
    uri: Uri,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    fake.visits.lock().push(Visit { method, path: uri.path().into(), query, headers, body });
    if uri.path() == "/hang" {
        std::future::pending::<()>().await;
    }
    let page = fake.pages.lock().get(uri.path()).cloned();
    let Page { status, headers, body } =
        page.unwrap_or(Page { status: 404, headers: Vec::new(), body: Vec::new() });
    let response =
        headers.into_iter().fold(Response::builder().status(status), |response, (name, value)| {
            response.header(name, value)
        });
    response.body(Body::from(body)).unwrap()
}
