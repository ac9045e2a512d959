//! Getting in to the server, and what is said when that fails.

use super::rig::*;
use crate::support::studio::*;

const JETSTREAM: &str = "jetstream { store_dir: store }";
const REFUSED: &str = "the server refused the credentials";

/// Checks that both commands fail clearly.
#[track_caller]
fn assert_kept_out(rig: &Rig, access: &str, words: &str) {
    for command in ["worker --root nas", "submit nas/a.y4m -o nas/out", "submit --failed -vv"] {
        let run = rig.start(&mut rig.command(&format!("{command} {access}"))).end();
        run.assert_fails(1, words);
        assert!(!run.stderr.contains("secret"), "{run:#?}");
    }
}

#[track_caller]
fn assert_let_in(rig: &Rig, access: &str) {
    rig.clip("nas/a.y4m", 2, 1);
    let mut worker = rig.worker(&format!("{access} -vv"));
    let run = rig.start(&mut rig.command(&format!("submit nas/a.y4m -o nas/out --wait --json -vv {access}"))).end();
    let said = format!("{run:#?}{:#?}", worker.terminate());
    assert!(run.status == Some(0) && !said.contains("secret"), "{said}");
}

fn login(rig: &Rig, login: &str) -> String {
    format!("--queue nats://{login}@127.0.0.1:{}", rig.port)
}

#[test]
fn a_server_that_is_down_or_has_no_jetstream_is_named() {
    let mut rig = Rig::with_settings(Studio::new(), "");
    assert_kept_out(&rig, "", "start the server with `-js`");
    rig.server.kill();
    let words = format!("nats://***@127.0.0.1:{}: the server can't be reached", rig.port);
    assert_kept_out(&rig, &login(&rig, "me:secret"), &words);
    Run::of(rig.command("worker --root nas").env_remove("VIDLANE_QUEUE")).assert_fails(2, "none is named");
}

#[test]
fn a_password_or_a_token_is_taken_from_the_url() {
    for (rule, right, wrong) in [
        ("user: me, password: \"secret@/ 1\"", "me:secret@/%201", "me:secret"),
        ("token: secret1", "secret1", "secret2"),
    ] {
        let rig = Rig::with_settings(Studio::new(), &format!("{JETSTREAM}\nauthorization {{ {rule} }}"));
        assert_kept_out(&rig, "", REFUSED);
        assert_kept_out(&rig, &login(&rig, wrong), REFUSED);
        assert_let_in(&rig, &login(&rig, right));
    }
}

/// These keys were made for this test, from seeds that are one byte repeated.
#[test]
fn a_creds_file_or_a_seed_is_taken() {
    let creds = include_str!("user.creds");
    let seed = creds.lines().find(|line| line.starts_with("SU")).unwrap();
    let by_key = "authorization { users: [{ nkey: UDFJHLAXAUMHA4OWPOB4P7YO72AQR2HMIUYFOXLXE2DZGM633K7HYREV }] }";
    for (settings, right, wrong) in [(include_str!("operator.conf"), creds, seed), (by_key, seed, creds)] {
        let rig = Rig::with_settings(Studio::new(), &format!("{JETSTREAM}\n{settings}"));
        [("right", right), ("wrong", wrong), ("junk", "secret")]
            .iter()
            .for_each(|(name, text)| rig.studio.write(name, text));
        assert_kept_out(&rig, "--credentials wrong", REFUSED);
        assert_kept_out(&rig, "--credentials junk", "neither a NATS .creds file nor");
        assert_let_in(&rig, "--credentials right");
    }
}

#[test]
fn tls_checks_both_ends() {
    let studio = Studio::new();
    let certify = |name: &str, more: &str| {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        let run = Run::of(
            &mut studio.command("openssl", &format!("req -x509 {key} -subj /CN={name} -out {name}.pem {more}")),
        );
        assert_eq!(run.status, Some(0), "{run:#?}");
    };
    certify("ca", "");
    certify("other", "");
    certify("host", "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");
    let tls = "tls { cert_file: host.pem, key_file: host.key, ca_file: ca.pem, verify: true, timeout: 60 }";
    let rig = Rig::with_settings(studio, &format!("{JETSTREAM}\n{tls}"));

    let identity = "--tls-cert host.pem --tls-key host.key";
    assert_kept_out(&rig, &format!("--tls-ca other.pem {identity}"), "TLS failed: invalid peer certificate");
    assert_kept_out(&rig, "--tls-ca absent.pem", "can't read absent.pem");
    assert_kept_out(&rig, "--tls-ca ca.pem", "--tls-cert");
    assert_let_in(&rig, &format!("--queue tls://127.0.0.1:{} --tls-ca ca.pem {identity}", rig.port));

    let plain = Rig::new();
    assert_kept_out(&plain, &format!("--queue tls://127.0.0.1:{}", plain.port), "TLS");
}
