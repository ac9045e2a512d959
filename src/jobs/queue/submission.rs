//! Puts jobs on the queue, and follows their outcomes.

use std::thread;
use std::time::Duration;

use async_nats::jetstream::message::PublishMessage;

use super::record::Record;
use super::server::{JOBS, RECORDS, Trouble, first_from};
use super::staging::Staging;
use super::{Job, Outcome, Queue, unique_name};
use crate::error::Result;

/// How many jobs are sent before their receipts are awaited.
const WINDOW: usize = 256;
/// How long the server may be away while jobs are being sent.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// Jobs that are submitted together.
pub struct Submission<'a> {
    queue: &'a Queue,
    jobs: &'a [Job],
    name: String,
    /// How many the server is known to have.
    pub sent: usize,
    /// No record of these jobs that is still unread comes before this one.
    next_record: u64,
}

impl<'a> Submission<'a> {
    pub fn new(queue: &'a Queue, jobs: &'a [Job]) -> Self {
        let next_record = queue.records.cached_info().state.last_sequence + 1;
        Self { queue, jobs, name: unique_name(), sent: 0, next_record }
    }

    /// Returns once the server has stored every job.
    pub fn send(&mut self) -> Result<()> {
        for window in self.jobs.chunks(WINDOW) {
            self.queue.stop.check()?;
            self.queue.insist_for(PATIENCE, async || self.send_window(window).await)?;
            self.sent += window.len();
        }
        Ok(())
    }

    async fn send_window(&self, jobs: &[Job]) -> Result<(), Trouble> {
        let mut receipts = Vec::new();
        for (number, job) in (self.sent..).zip(jobs) {
            let name = self.name_of(number);
            // By this id, the server drops what is sent a second time.
            let message = PublishMessage::build().payload(job.write().into()).message_id(&name);
            receipts.push(self.queue.context.send_publish(format!("{JOBS}.{name}"), message).await?);
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }

    pub fn name_of(&self, number: usize) -> String {
        format!("{}.{number}", self.name)
    }

    /// Tells each job's outcome once, as they come.
    pub fn wait(&mut self, tell: &mut dyn FnMut(Outcome)) -> Result<()> {
        let mut ended = 0;
        while ended < self.sent {
            self.queue.stop.check()?;
            match self.queue.insist(async || self.read_record().await)? {
                Some(Record { outcome: Some(outcome), .. }) => {
                    ended += 1;
                    tell(outcome);
                }
                Some(_) => {}
                None => thread::sleep(POLL),
            }
        }
        // Workers clear up only after they report, and whoever waits should find that done.
        for (number, job) in self.jobs.iter().enumerate() {
            job.output.parent().inspect(|folder| Staging::new(folder, &self.name_of(number)).clear());
        }
        Ok(())
    }

    /// Reading by position keeps no state on the server, so its restart can neither skip nor repeat a record.
    async fn read_record(&mut self) -> Result<Option<Record>, Trouble> {
        let (records, subjects) = (&self.queue.records, format!("{RECORDS}.{}.*", self.name));
        let mut found = first_from(records, &subjects, self.next_record).await?;
        if found.is_none() {
            // So as not to search the same records of others again, the search moves on to where the stream ended.
            let end = records.get_info().await?.state.last_sequence + 1;
            found = first_from(records, &subjects, self.next_record).await?;
            self.next_record = end;
        }
        let Some(message) = found else { return Ok(None) };
        self.next_record = message.sequence + 1;
        Ok(Some(serde_json::from_slice(&message.payload).unwrap_or_default()))
    }
}
