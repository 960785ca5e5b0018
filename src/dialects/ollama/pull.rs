//! `POST /api/pull`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::show::model_name;
use crate::dialects::body::Body;
use crate::dialects::error::{ApiError, Result};
use crate::generate::{PullProgress, Pulling, Server};

#[derive(Deserialize, JsonSchema)]
pub struct PullFields {
    /// Sends the progress as lines of JSON; true by default.
    stream: Option<bool>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
#[schemars(rename = "OllamaPullStatus")]
pub struct Status {
    /// The last is success.
    status: String,
    /// The file's name. Clients draw a bar for each value of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    completed: Option<u64>,
}

pub struct Pull {
    pub is_streamed: bool,
    pub status: Status,
    /// Absent once it is over.
    download: Option<Pulling>,
}

/// Blocks.
pub fn start(server: &Server, body: &mut Body) -> Result<Pull> {
    let name = model_name(body)?.ok_or_else(|| ApiError::invalid("model", "is required"))?;
    let PullFields { stream } = body.read()?;
    // Many programs pull their model each time that they start, and need only that it is there.
    let is_there = !server.models.allows_pull() && server.models.describe(Some(&name)).is_ok();
    Ok(Pull {
        is_streamed: stream != Some(false),
        status: Status::plain(if is_there { "success" } else { "pulling manifest" }),
        download: (!is_there).then(|| server.models.pull(&name)).transpose()?,
    })
}

impl Pull {
    pub fn is_over(&self) -> bool {
        self.download.is_none()
    }

    /// Waits for the next status. Nothing is lost if the wait is dropped.
    pub async fn advance(&mut self) -> Result<()> {
        let Some(download) = &mut self.download else { return Ok(()) };
        match download.next().await {
            Some(Ok(PullProgress { file, completed, total })) => {
                let status = format!("pulling {file}");
                self.status = Status { status, digest: Some(file), total, completed: Some(completed) };
                Ok(())
            }
            ending => {
                (self.download, self.status) = (None, Status::plain("success"));
                Ok(ending.transpose().map(drop)?)
            }
        }
    }
}

impl Status {
    fn plain(status: &str) -> Self {
        Self { status: status.to_owned(), ..Self::default() }
    }
}
