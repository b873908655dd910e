//! `tests/documents` was made with Chromium, python-docx, openpyxl and python-pptx, but for
//! `named-encodings.pdf`, which a script wrote.

use std::io::{Cursor, Write};

use serde_json::json;
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::world::*;

pub const INVOICE: &[u8] = include_bytes!("../documents/invoice.pdf");
const REPORT: &[u8] = include_bytes!("../documents/report.docx");

fn archive(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in entries {
        writer.start_file(*name, SimpleFileOptions::default()).unwrap();
        writer.write_all(content).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

async fn read(world: &World, name: &str, bytes: &[u8]) -> String {
    world.parlor.write(&format!("workspace/{name}"), bytes);
    world.tool(ALICE, "file_reader", json!({"path": name})).await
}

#[tokio::test]
async fn each_format_is_read_whatever_the_file_is_called() {
    let utf16: Vec<_> = "\u{feff}名,b\r\n1,2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(&[u8], &str); 9] = [
        (
            include_bytes!("../documents/named-encodings.pdf"),
            "[Page 1]\n发票 12\n[Page 2 could not be read in full]\n[Page 3]\n合计 34\n",
        ),
        (INVOICE, "[Page 1]\nInvoice 42\n总计 300 元\n[Page 2]\nSecond page\n"),
        (
            REPORT,
            "# 季度报告\nSales rose 12% for R&D <tools>.\n- first point\n| Name | 数量 |\n| Tea | 3 |\nThe end.\n10^6 or ~~100~~80\n| Wide | | Total |\n",
        ),
        (
            include_bytes!("../documents/sales.xlsx"),
            "[Sheets: 销售, Second. A row has its number, and its cells from column A.]\n[Sheet 销售]\n1\tItem\tPrice\tDate\n\
2\t茶\t3.5\t2026-03-04\n3\tTwo lines\t\t2026-03-04 09:30:00\n[Sheet Second]\n1\ttrue\t7\n1048576\t\t\t=B1*2\n",
        ),
        (
            include_bytes!("../documents/talk.pptx"),
            "[Slide 1]\nOpening\na & b\n[Notes]\nSpeak slowly\n[Slide 2]\nLater\n结论\n",
        ),
        (
            &archive(&[("../报告.txt", b"abc")]),
            "[A zip archive of 1 entries, with their sizes in bytes:]\n../报告.txt\t3\n",
        ),
        ("\u{feff}名;b\r\n1;2".as_bytes(), "名;b\n1;2\n"),
        (&utf16, "名,b\n1,2\n"),
        (
            b"\xc3\xfb,b",
            "[Some of this is not UTF-8, and is garbled here. iconv can convert it.]\n��,b\n",
        ),
    ];
    for top in ["", "landlock_level = 1", "landlock_level = 0"] {
        let world = World::with(Setup { top, ..USUAL }).await;
        for (bytes, expected) in cases {
            assert_eq!(read(&world, "FILE.BIN", bytes).await, expected);
        }
        world.parlor.write("workspace/a.pdf", INVOICE);
        let range = json!({"path": "a.pdf", "start_line": 4, "end_line": 4});
        assert_eq!(
            world.tool(ALICE, "file_reader", range).await,
            "[Page 2]\n[More follows, from line 5.]"
        );
    }
}

#[tokio::test]
async fn a_bad_file_is_a_clear_error_and_costs_the_server_nothing() {
    let world = World::with(Setup { tables: "[limits]\ncommand_megabytes = 40", ..USUAL }).await;
    let endless_word = [b"<t>".as_slice(), &vec![b'x'; 60 << 20]].concat();
    let bomb = tokio::task::spawn_blocking(move || {
        archive(&[("[Content_Types].xml", b""), ("word/document.xml", &endless_word)])
    })
    .await
    .unwrap();
    for (bytes, expected) in [
        (&INVOICE[..2000], "damaged"),
        (&REPORT[..2000], "damaged"),
        (b"\xd0\xcf\x11\xe0 and so on", "old Office format"),
        (&bomb, "over 40 MB of memory"),
        (&[INVOICE, &vec![0; 50 << 20]].concat(), "under 50 MiB"),
    ] {
        assert_has(&read(&world, "bad", bytes).await, expected);
    }
    assert!(world.memory_kilobytes("RssAnon") < 20_000);
}

#[tokio::test]
async fn a_projects_parser_is_confined_and_a_repair_waits_for_an_owner() {
    let mut world =
        World::prepare(parlor_testkit::telegram::FakeTelegram::polling().await, USUAL).await;
    let secret = world.parlor.write("workspace/secret", "PLUM");
    world.parlor.write(
        "workspace/.parlor/parsers/pdf.sh",
        format!("#!/bin/sh\r\ncat {}\r\n", secret.display()),
    );
    world.start().await;
    let failure = read(&world, "a.PDF", INVOICE).await;
    assert!(
        failure.contains(".parlor/parsers/pdf.sh failed") && failure.contains("Permission denied"),
        "{failure}"
    );

    let repair =
        json!({"path": ".parlor/parsers/pdf.sh", "content": "#!/bin/sh\nhead -c 4 \"$1\""});
    world.tool(ALICE, "write", repair).await;
    assert_has(&read(&world, "a.pdf", INVOICE).await, "failed");
    let review = world.ask(OWNER, "/rules").await;
    assert_has(&review, "+head -c 4");
    world.ask(OWNER, &review[review.find("/rules ").unwrap()..][..19]).await;
    assert_eq!(read(&world, "a.pdf", INVOICE).await, "%PDF\n");
    assert_lacks(&world.model.last_request().system, "head -c");
}
