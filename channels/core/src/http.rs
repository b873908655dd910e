//! The one way to make an HTTP client.

use std::{
    error::Error,
    iter,
    sync::{Arc, LazyLock},
    time::Duration,
};

use rustls::{
    ClientConfig, DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::CryptoProvider,
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use rustls_platform_verifier::Verifier;
use serde::{Deserialize, Deserializer, de::Error as _};
use url::Url;

use crate::Secret;

/// For a call that the other side should answer at once.
pub const TIMEOUT: Duration = Duration::from_secs(30);

/// For one that carries a file.
pub const FILE_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default)]
pub enum Proxy {
    /// Whatever `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` say.
    #[default]
    FromEnvironment,
    Direct,
    Via(Box<reqwest::Proxy>),
}

impl<'de> Deserialize<'de> for Proxy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let written = String::deserialize(deserializer)?;
        if written.eq_ignore_ascii_case("none") {
            return Ok(Self::Direct);
        }
        // Where a platform needs a proxy, local DNS seldom finds it either.
        let proxy = Url::parse(&written.replacen("socks5://", "socks5h://", 1))
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https" | "socks5h"))
            .inspect(|url| drop(url.password().map(Secret::new)))
            .and_then(|url| reqwest::Proxy::all(url).ok())
            .ok_or("expected \"none\", or an http://, https:// or socks5:// address");
        Ok(Self::Via(Box::new(proxy.map_err(D::Error::custom)?)))
    }
}

pub fn client(proxy: &Proxy) -> Result<reqwest::Client, Box<dyn Error + Send + Sync>> {
    Ok(builder(proxy)?.build()?)
}

/// For a client that follows no redirect, which could take a credential to another host.
pub fn builder(proxy: &Proxy) -> Result<reqwest::ClientBuilder, Box<dyn Error + Send + Sync>> {
    let tls = ClientConfig::builder_with_provider(CRYPTO.clone())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(SystemRoots))
        .with_no_client_auth();
    let builder = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .user_agent(concat!("parlor/", env!("CARGO_PKG_VERSION")))
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // A compressor on the way could hold a stream back.
        .no_gzip()
        .pool_max_idle_per_host(8);
    Ok(match proxy {
        Proxy::FromEnvironment => builder,
        Proxy::Direct => builder.no_proxy(),
        Proxy::Via(proxy) => builder.proxy((**proxy).clone()),
    })
}

/// `None` for a body of over `limit` bytes, of which the rest is not read.
pub async fn read_body(
    mut response: reqwest::Response,
    limit: usize,
) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > limit {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

/// An error and its causes, without the URL: Telegram and WeCom put credentials there.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is far the smaller")]
static CRYPTO: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(rustls::crypto::ring::default_provider()));

/// The system's verifier, loaded at the first handshake and shared by every client. Left to
/// itself, each client would read and keep its own copy of all root certificates.
#[derive(Debug)]
struct SystemRoots;

impl SystemRoots {
    fn verifier() -> Result<&'static Verifier, rustls::Error> {
        static VERIFIER: LazyLock<Result<Verifier, rustls::Error>> =
            LazyLock::new(|| Verifier::new(CRYPTO.clone()));
        VERIFIER.as_ref().map_err(Clone::clone)
    }
}

impl ServerCertVerifier for SystemRoots {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Self::verifier()?.verify_server_cert(leaf, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Self::verifier()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Self::verifier()?.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        CRYPTO.signature_verification_algorithms.supported_schemes()
    }
}
