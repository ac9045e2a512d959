//! Where a live output goes.

use std::fmt;
use std::path::PathBuf;

use percent_encoding::percent_decode_str;

use super::redact_url;
use crate::error::{Error, Result};

/// A live output's address as the user gave it. It prints without its secrets.
#[derive(Clone)]
pub struct LiveAddress(pub(super) String);

/// A [`LiveAddress`] that makes sense. It has no `Debug`, as it holds passwords.
#[derive(Clone, PartialEq, Eq)]
pub enum LiveTarget {
    Rtsp {
        url: String,
    },
    /// The URL has lost its query, as FFmpeg would print that with any error.
    Srt {
        url: String,
        options: Vec<(String, String)>,
    },
    Hls {
        playlist: PathBuf,
    },
}

impl LiveAddress {
    pub fn parse(&self) -> Result<LiveTarget> {
        let refuse = |problem: &str| Err(Error::config("live output", format!("{self}: {problem}")));
        let kinds = "it must start with rtsp:// or srt://, or be a path that ends in .m3u8";
        if self.0.contains(char::is_control) {
            return refuse("it holds a control character, such as a line break");
        }
        let Some((scheme, rest)) = self.0.split_once("://") else {
            return if self.is_playlist() { Ok(LiveTarget::Hls { playlist: (&self.0).into() }) } else { refuse(kinds) };
        };
        let (server, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let host = server.rsplit('@').next().unwrap_or(server);
        let port = host.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'));
        let has_host = !host.is_empty() && !host.starts_with(':') && !host.contains(['=', '&']);
        let has_port = port.is_some_and(|port| port.parse::<std::num::NonZeroU16>().is_ok());
        match &*scheme.to_ascii_lowercase() {
            "rtsp" if path.contains('@') => refuse("write / ? # in a password as %2F %3F %23, and @ in a path as %40"),
            "rtsp" if has_host && (has_port || port.is_none()) => {
                Ok(LiveTarget::Rtsp { url: format!("rtsp://{rest}") })
            }
            "rtsp" => refuse("it must look like rtsp://USER:PASSWORD@HOST:PORT/PATH, or have fewer of those parts"),
            "srt" if has_host && has_port && host == server => {
                let pairs = path.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
                let decode = |text| percent_decode_str(text).decode_utf8_lossy().replace('\0', "");
                let options = pairs.filter_map(|pair| pair.split_once('=')).map(|(key, it)| (decode(key), decode(it)));
                Ok(LiveTarget::Srt { url: format!("srt://{host}"), options: options.collect() })
            }
            "srt" => refuse("it must look like srt://HOST:PORT, or srt://HOST:PORT?streamid=NAME&passphrase=SECRET"),
            _ => refuse(kinds),
        }
    }

    fn is_playlist(&self) -> bool {
        self.0.to_ascii_lowercase().ends_with(".m3u8")
    }
}

impl fmt::Display for LiveAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.contains("://") || self.is_playlist() {
            return f.write_str(&redact_url(&self.0).replace(char::is_control, " "));
        }
        // A URL that lacks its scheme still has its password.
        f.write_str(&redact_url(&format!("://{}", self.0))["://".len()..])
    }
}
