use base64::{Engine, engine::general_purpose::STANDARD};
use rmcp::model::{CallToolResult, ContentBlock, ResourceContents};

pub struct Answer {
    pub text: String,
    /// Images, audio and other binary content, each with a name.
    pub files: Vec<(String, Vec<u8>)>,
    pub failed: bool,
}

impl From<CallToolResult> for Answer {
    fn from(result: CallToolResult) -> Self {
        let (mut texts, mut encoded) = (Vec::new(), Vec::new());
        for block in result.content {
            match block {
                ContentBlock::Text(block) => texts.push(block.text),
                ContentBlock::Image(block) => {
                    encoded.push((block.mime_type.replace('/', "."), block.data))
                }
                ContentBlock::Audio(block) => {
                    encoded.push((block.mime_type.replace('/', "."), block.data))
                }
                ContentBlock::Resource(block) => match block.resource {
                    ResourceContents::TextResourceContents { uri, text, .. } => {
                        texts.push(format!("[{uri}]\n{text}"))
                    }
                    ResourceContents::BlobResourceContents { uri, blob, .. } => {
                        encoded.push((uri, blob))
                    }
                    _ => {}
                },
                link => texts.extend(serde_json::to_string(&link)),
            }
        }
        // Most servers say the same in the text, either as JSON or as the one value in it.
        let is_repeated = |content: &serde_json::Value| {
            let only_value = content
                .as_object()
                .filter(|fields| fields.len() == 1)
                .and_then(|fields| fields.values().next());
            texts.iter().any(|text| {
                only_value.is_some_and(|value| value == text)
                    || serde_json::from_str::<serde_json::Value>(text).is_ok()
            })
        };
        let structured = result.structured_content.filter(|content| !is_repeated(content));
        texts.extend(structured.map(|content| content.to_string()));
        let files = encoded
            .into_iter()
            .filter_map(|(name, data)| Some((name, STANDARD.decode(data).ok()?)))
            .collect();
        Self {
            text: if texts.is_empty() { "Done.".to_owned() } else { texts.join("\n") },
            files,
            failed: result.is_error == Some(true),
        }
    }
}
