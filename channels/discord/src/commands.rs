use std::time::Duration;

use parlor_channel::{CommandInfo, Fault};
use reqwest::Method;
use serde::Deserialize;
use serenity::{
    builder::{CreateCommand, CreateCommandOption},
    model::{
        application::{CommandOptionType, CommandType, InteractionContext},
        id::ApplicationId,
    },
};

use crate::rest::{Rest, fetch, perform};

/// Replaces the application's slash commands. Chat works without them, so a refusal is only logged.
pub async fn publish(rest: Rest, commands: &[CommandInfo]) {
    #[derive(Deserialize)]
    struct Application {
        id: ApplicationId,
    }

    let publish = async || {
        let Application { id } =
            fetch(rest.request(Method::GET, "/oauth2/applications/@me")).await?;
        let commands: Vec<_> = commands.iter().map(describe).collect();
        perform(rest.request(Method::PUT, &format!("/applications/{id}/commands")).json(&commands))
            .await
    };
    while let Err(fault) = publish().await.map_err(Fault::from) {
        tracing::warn!(%fault, "could not register the slash commands");
        if !matches!(fault, Fault::Passing(_) | Fault::Throttled(_)) {
            break;
        }
        tokio::time::sleep(Duration::from_secs(300)).await;
    }
}

fn describe(command: &CommandInfo) -> CreateCommand {
    let option =
        |name| CreateCommandOption::new(CommandOptionType::String, name, command.description);
    CreateCommand::new(command.name)
        .kind(CommandType::ChatInput)
        .description(command.description)
        .contexts(vec![InteractionContext::Guild, InteractionContext::BotDm])
        .set_options(Vec::from_iter(command.argument.map(option)))
}
