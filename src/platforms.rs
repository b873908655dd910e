//! The adapters that this build knows. Nothing else in the server names a platform.

use crate::config::Platform;

pub const PLATFORMS: &[Platform] = &[
    Platform::new::<parlor_discord::Config>(&["discord"]),
    Platform::new::<parlor_feishu::Config>(&["feishu", "lark"]),
    Platform::new::<parlor_telegram::Config>(&["telegram"]),
    Platform::new::<parlor_wecom::Config>(&["wecom"]),
];
