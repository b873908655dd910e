//! Documents and wiki pages that a message links to. The app may see more than the sender does, so
//! a page is read only on proof that the sender may read it.

use parlor_channel::{Fault, Inbound, Page};
use reqwest::Method;

use crate::{api::Api, event::Handle};

const MAX_PAGES: usize = 3;
const DOMAINS: [&str; 3] = [".feishu.cn", ".larksuite.com", ".larkoffice.com"];

pub async fn linked(api: &Api, message: &Inbound) -> Vec<Page> {
    let mut pages = Vec::new();
    for (kind, token) in links(&message.text) {
        let text = read(api, message, kind, token).await;
        let text =
            text.inspect_err(|fault| tracing::warn!(%fault, "could not read a linked document"));
        pages.push(Page { name: format!("{kind}/{token}"), text: text.ok() });
    }
    pages
}

fn links(text: &str) -> Vec<(&str, &str)> {
    let mut links = Vec::new();
    for address in text.split("https://").skip(1) {
        if let [host, kind @ ("docx" | "wiki"), rest] =
            address.splitn(3, '/').collect::<Vec<_>>()[..]
            && DOMAINS.iter().any(|domain| host.ends_with(domain))
            && let Some(token) = rest.split(|c: char| !c.is_ascii_alphanumeric()).next()
            && !links.contains(&(kind, token))
            && links.len() < MAX_PAGES
        {
            links.push((kind, token));
        }
    }
    links
}

async fn read(api: &Api, message: &Inbound, kind: &str, token: &str) -> Result<String, Fault> {
    let get = async |path: String| api.data(Method::GET, &path, None).await;
    let is_colleague = message.origin.handle().is_some_and(|handle: Handle| handle.is_colleague);
    let public =
        get(format!("/drive/v2/permissions/{token}/public?type={kind}")).await.unwrap_or_default();
    let by_link = public["permission_public"]["link_share_entity"].as_str().unwrap_or_default();
    if !(by_link.starts_with("anyone_") || (is_colleague && by_link.starts_with("tenant_"))) {
        let members = get(format!("/drive/v1/permissions/{token}/members?type={kind}")).await?;
        let ours = [message.sender.id.as_str(), message.origin.chat.id.as_str()];
        let mut members = members["items"].as_array().into_iter().flatten();
        if !members.any(|member| ours.iter().any(|id| member["member_id"] == *id)) {
            return Err(Fault::Rejected("it is not shared with the sender".into()));
        }
    }
    let document = match kind {
        "wiki" => {
            get(format!("/wiki/v2/spaces/get_node?token={token}")).await?["node"]["obj_token"]
                .take()
        }
        _ => token.into(),
    };
    let document = document.as_str().unwrap_or_default();
    let content = get(format!("/docx/v1/documents/{document}/raw_content")).await?;
    Ok(content["content"].as_str().unwrap_or_default().to_owned())
}
