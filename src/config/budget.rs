use serde::{Deserialize, Deserializer, de::Error};

/// A number that is not negative. `inf` lifts a limit.
#[derive(Clone, Copy)]
pub struct Amount(pub f64);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let amount = Some(f64::deserialize(deserializer)?).filter(|amount| *amount >= 0.0);
        amount.map(Self).ok_or_else(|| D::Error::custom("must not be negative"))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Budget {
    pub turn_tokens: Amount,
    pub turn_dollars: Amount,
    pub user_daily_tokens: Amount,
    pub user_daily_dollars: Amount,
    pub chat_daily_tokens: Amount,
    pub chat_daily_dollars: Amount,
    pub project_daily_tokens: Amount,
    pub project_daily_dollars: Amount,
    pub server_daily_tokens: Amount,
    pub server_daily_dollars: Amount,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            turn_tokens: Amount(5e6),
            turn_dollars: Amount(25.0),
            user_daily_tokens: Amount(20e6),
            user_daily_dollars: Amount(100.0),
            chat_daily_tokens: Amount(40e6),
            chat_daily_dollars: Amount(200.0),
            project_daily_tokens: Amount(100e6),
            project_daily_dollars: Amount(400.0),
            server_daily_tokens: Amount(200e6),
            server_daily_dollars: Amount(500.0),
        }
    }
}
