use super::*;

#[test]
fn what_a_page_does_not_show_is_dropped() {
    for (text, expected) in [
        ("Typo <!--\nRepos: x\n--> here", "Typo  here"),
        ("a\n\n<!-- x\n\n```\nx\n```", "a"),
        ("a <!-- x", "a"),
        ("a <!--> b", "a  b"),
        ("a <!<!-- x -->-- x --> b", "a  b"),
        ("`\u{200b}``\n<!-- x -->\nb", "```\n\nb"),
        ("a\n\n[//]: # (x)\n[//]: # (x\nx)\n\nb", "a\n\n\nb"),
        ("> [x]: <> \"x\"\n> b", "> \n> b"),
        ("- [x]: # (x)\n- b", "- \n- b"),
        ("[a][1] [b][]\n\n[1]: /c \"x\"\n[b]: /d", "[a](/c) [b](/d)"),
        ("[**a**](/b \"x\") [](/x) [c](<x x>)", "[**a**](/b)  [c]()"),
        ("![x](/a.png 'x')", "![](/a.png)"),
        ("[![x](/a.png)](/b 'x')", "[![](/a.png)](/b)"),
        (
            "<img alt=\"x > src=x\" src='/a.png'>",
            "<img src=\"/a.png\">",
        ),
        ("<div title=\"x\n\nx", "<div>"),
        ("a <span hidden>x<span>x</span>x</span> b", "a  b"),
        ("<script>\nx\n</script>\nb", "b"),
        ("a <do this now> <?x?> <!X x> <![CDATA[x > x]]>b", "a    b"),
        ("a\u{e0041}\u{202e}\u{200d}\u{fe0f}\u{1b}&#xE0041;b", "ab"),
        ("```sh x x\nls\n```", "```sh\nls\n```"),
        ("|a|\n|-|\n|b|x|", "|a|\n|-|\n|b|"),
        ("a\n\n[^1]: x", "a"),
        ("$a\\phantom{x}$", "$a$"),
        ("http://a.test/`b <!-- x --> `", "http://a.test/`b  `"),
        ("www.a.test/`b <!-- x --> `", "www.a.test/`b  `"),
        ("a[^1]\n\n[^1]: b\n\n[^1]: x", "a[^1]\n\n[^1]: b"),
        ("[^a b]\n\n[^a b]: /c \"x\"", "[^a b]"),
        ("```math\na\\phantom{x}\n```", "```math\na\n```"),
    ] {
        assert_eq!(visible(text, Markup::Html).trim(), expected, "{text:?}");
    }
}

#[test]
fn what_a_page_shows_stays_byte_for_byte() {
    for text in [
        "```html\n<!-- a -->\n[b]: c\n<i title=\"d\">\n```\n",
        "    <!-- a -->\n\n`<!--` and \\<!-- b",
        "- [ ] a\n- [x] \\[b]\n\n> 1. [c](<https://a.test/d>) <https://a.test>",
        "a[^1]\n\n[^1]: b [c]\n",
        "https://a.test `<!-- b -->` and `https://a.test/<!-- c -->`",
        "<details><summary>a</summary>\n\nb < c &amp; d\n\n</details>",
        "| a | b |\n|---|---|\n| [c] | d |\n| e |\n",
        "👩\u{200d}💻 ❤\u{fe0f} می\u{200c}خواهم",
    ] {
        assert_eq!(visible(text, Markup::Html), text);
    }
    assert_eq!(
        visible("Vec<String> <b id=x>", Markup::Editor),
        "Vec<String> <b>"
    );
    assert_eq!(visible_line("[WIP]: <T>"), "[WIP]: <T>");
}

#[test]
fn no_mixture_of_markup_panics() {
    let parts: Vec<_> = "<!--,-->,<a ,<svg>,</,>,\",[,],[],(,),![,[^é],]: ,```,`,\n,\n\n,> ,- ,|,|-|,é,\\,&#8203;,\t, "
        .split(',')
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let text: String = (0..14)
            .map(|_| parts[random.usize(..parts.len())])
            .collect();
        let shown = std::panic::catch_unwind(|| links(&visible(&text, Markup::Html)));
        assert!(shown.is_ok(), "{text:?}");
    }
}

#[test]
fn links_are_found_in_every_form_but_code() {
    let text = "![](/a) [b.log](/b) <img src=\"/c?d&amp;e\"> https://a.test/f_g. `https://a.test/x` [](/a)";
    let found: Vec<_> = (links(text).into_iter())
        .map(|link| format!("{} {} {}", link.target, link.label, link.is_image))
        .collect();
    assert_eq!(
        found,
        [
            "/a  true",
            "/b b.log false",
            "/c?d&e  true",
            "https://a.test/f_g  false"
        ]
    );
}
