//! Admits a call while each budget's spending, with the calls under way and this one's estimated
//! input, is under its limit.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;

use super::CallError;
use crate::{
    config::{Budget, Price},
    model::Cost,
    store::{LedgerRow, Overrun, Scope, Store},
};

/// A scope's limits, and how their keys in `[budget]` begin.
pub fn limits(budget: &Budget, scope: Scope) -> (&'static str, Cost) {
    let (name, tokens, dollars) = match scope {
        Scope::Turn => ("turn", budget.turn_tokens, budget.turn_dollars),
        Scope::Person => ("user_daily", budget.user_daily_tokens, budget.user_daily_dollars),
        Scope::Chat => ("chat_daily", budget.chat_daily_tokens, budget.chat_daily_dollars),
        Scope::Project => {
            ("project_daily", budget.project_daily_tokens, budget.project_daily_dollars)
        }
        Scope::Server => ("server_daily", budget.server_daily_tokens, budget.server_daily_dollars),
    };
    (name, Cost { tokens: tokens.0, dollars: dollars.0 })
}

pub struct Budgets {
    pub config: Budget,
    store: Arc<dyn Store>,
    /// For each key of the totals: how many calls are under way, and their estimates.
    under_way: Mutex<HashMap<String, (usize, Cost)>>,
    /// Makes checking and reserving one step, and recording and releasing another.
    turnstile: tokio::sync::Mutex<()>,
}

/// An admitted call. However it ends, it is entered in the ledger.
pub struct Tab {
    pub row: LedgerRow,
    /// Taken when the tab is settled.
    claim: Option<Claim>,
}

struct Claim {
    budgets: Arc<Budgets>,
    keys: Vec<String>,
    estimate: Cost,
    price: Option<Price>,
}

impl Budgets {
    pub fn new(config: Budget, store: Arc<dyn Store>) -> Self {
        Self { config, store, under_way: Mutex::default(), turnstile: Default::default() }
    }

    /// The row holds the estimate.
    pub async fn admit(
        self: &Arc<Self>,
        row: LedgerRow,
        price: Option<Price>,
        turn_cost: Cost,
    ) -> Result<Tab, CallError> {
        let estimate = row.tokens.cost(row.tokens.dollars(price.as_ref()));
        let (scopes, keys): (Vec<_>, Vec<_>) = Scope::DAILY
            .into_iter()
            .filter_map(|scope| Some((scope, row.account.key(scope)?)))
            .unzip();

        let _turnstile = self.turnstile.lock().await;
        let totals = self.store.totals(row.day, &keys).await?;
        let mut under_way = self.under_way.lock();
        let spent = keys.iter().zip(totals).map(|(key, totals)| {
            totals.cost + under_way.get(key).map(|(_, cost)| *cost).unwrap_or_default()
        });
        for (scope, spent) in scopes.into_iter().zip(spent).chain([(Scope::Turn, turn_cost)]) {
            let ((name, limit), total) = (limits(&self.config, scope), spent + estimate);
            for (unit, total, limit) in
                [("tokens", total.tokens, limit.tokens), ("dollars", total.dollars, limit.dollars)]
            {
                if total >= limit {
                    return Err(CallError::OverBudget(Overrun {
                        scope,
                        day: row.day,
                        setting: format!("{name}_{unit}"),
                        limit,
                    }));
                }
            }
        }
        for key in &keys {
            let (calls, cost) = under_way.entry(key.clone()).or_default();
            (*calls, *cost) = (*calls + 1, *cost + estimate);
        }
        Ok(Tab { row, claim: Some(Claim { budgets: self.clone(), keys, estimate, price }) })
    }
}

impl Tab {
    /// Returns what the call cost.
    pub async fn settle(mut self) -> Result<Cost> {
        let Some(claim) = self.claim.take() else { return Ok(Cost::default()) };
        // In a task of its own, so that a turn that is stopped just now is still billed.
        tokio::spawn(claim.settle(self.row.clone())).await?
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        if let Some(claim) = self.claim.take() {
            tokio::spawn(claim.settle(self.row.clone()));
        }
    }
}

impl Claim {
    async fn settle(self, mut row: LedgerRow) -> Result<Cost> {
        row.dollars = row.tokens.dollars(self.price.as_ref());
        let cost = row.tokens.cost(row.dollars);
        let _turnstile = self.budgets.turnstile.lock().await;
        let recorded = self.budgets.store.record_call(row).await;
        let mut under_way = self.budgets.under_way.lock();
        for key in self.keys {
            if let Some((calls @ 2.., Cost { tokens, dollars })) = under_way.remove(&key) {
                let rest = Cost {
                    tokens: tokens - self.estimate.tokens,
                    dollars: dollars - self.estimate.dollars,
                };
                under_way.insert(key, (calls - 1, rest));
            }
        }
        recorded.map(|()| cost)
    }
}
