//! Keeps the secrets in URLs out of sight.

/// A URL as it may be shown: `rtsp://admin:pass@cam/main?key=1` becomes `rtsp://***@cam/main?***`.
///
/// The user's name and password are hidden, and so is all from the first `?`, `#` or `=`, as cameras and SRT take
/// passwords there too. That also holds for a password with characters that should have been percent-encoded. Text
/// without `://` is returned as it is.
pub fn redact_url(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let from = rest.rfind('@').unwrap_or(0);
    let to = rest.find(['?', '#', '=']).map_or(rest.len(), |at| at + 1);
    let hidden = |is_hidden| if is_hidden { "***" } else { "" };
    match rest.get(from..to) {
        Some(shown) => format!("{scheme}://{}{shown}{}", hidden(from > 0), hidden(to < rest.len())),
        // Either part may be the secret.
        None => format!("{scheme}://***"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_hidden_wherever_cameras_take_them() {
        for (url, shown) in [
            ("rtsp://cam:554/main", "rtsp://cam:554/main"),
            ("rtsp://admin:pass@cam/main?key=1", "rtsp://***@cam/main?***"),
            ("rtsp://admin:p@s/s@cam/main", "rtsp://***@cam/main"),
            ("rtsp://admin:pa#ss@cam/main", "rtsp://***"),
            ("rtsp://cam/user=admin&password=pass", "rtsp://cam/user=***"),
            ("srt://cam:9000?passphrase=pass", "srt://cam:9000?***"),
            ("srt://cam:9000?passphrase=pa@ss", "srt://***"),
            ("live/a=b@c.m3u8", "live/a=b@c.m3u8"),
        ] {
            assert_eq!(redact_url(url), shown);
        }
    }
}
