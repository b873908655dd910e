use parlor_channel::{Destination, Fault, File};
use serde::{Deserialize, de::IgnoredAny};
use teloxide_core::{payloads::GetFile, types::FileId};

use crate::api::{Api, ApiError};

pub async fn fetch(api: &Api, id: &str) -> Result<File, Fault> {
    #[derive(Deserialize)]
    struct Located {
        file_path: String,
    }

    let Located { file_path } = match api.call(&GetFile::new(FileId(id.to_owned()))).await {
        Err(ApiError::Refused(refused)) if refused.description.contains("too big") => {
            return Err(File::too_large());
        }
        other => other?,
    };
    let file = File::download(api.open_file(&file_path).await?).await?;
    // Photos and voice have no name but this, whose ending tells their format.
    Ok(File { name: file_path, ..file })
}

pub async fn send(api: &Api, to: &Destination, file: &File) -> Result<(), Fault> {
    let upload = async |method, field| {
        let mut form = file.form(field).text("chat_id", to.chat.id.to_string());
        if let Some(thread) = &to.chat.thread {
            form = form.text("message_thread_id", thread.to_string());
        }
        api.upload(method, form).await.map(|IgnoredAny| ()).map_err(Fault::from)
    };
    if file.is_picture() {
        match upload("sendPhoto", "photo").await {
            // It takes no photo that is very large or very narrow.
            Err(Fault::Rejected(_)) => {}
            outcome => return outcome,
        }
    }
    upload("sendDocument", "document").await
}
