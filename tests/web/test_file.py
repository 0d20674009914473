"""`show --html`, in a real browser."""

from itertools import combinations

from selenium.webdriver.common.by import By

MARKUP = "</pre></title><script>document.title='hit'</script><img src=x onerror=alert(1)>&amp;\"'"


def open_page(browser, project, *arguments):
    project.run("show", *arguments, "--html", "page.html")
    browser.get((project.folder / "page.html").as_uri())
    nodes = browser.find_elements(By.CSS_SELECTOR, ".node")
    return {node.find_element(By.TAG_NAME, "text").text: node for node in nodes}


def states_of(nodes):
    return {name: node.get_attribute("class").split()[1] for name, node in nodes.items()}


def test_nodes_are_in_colour_with_the_diffs_beside_them(browser, project):
    project.edit("write, review", "write, ('polish', lambda s: {'draft': s['draft']}), review")
    project.pause("t")
    project.edit("Be brief", "Be warm")

    nodes = open_page(browser, project, "t", "--graph", "shop:graph")

    assert states_of(nodes) == {
        **{"start": "ahead", "research": "reused", "write": "stale"},
        **{"polish": "doubtful", "review": "waiting", "send": "ahead"},
    }
    boxes = [
        nodes[n].find_element(By.TAG_NAME, "rect") for n in ["research", "write", "review", "send"]
    ]
    assert len({box.value_of_css_property("fill") for box in boxes}) == 4
    graph, diff = (browser.find_element(By.CSS_SELECTOR, what) for what in ("svg", "article"))
    assert diff.rect["x"] >= graph.rect["x"] + graph.rect["width"]
    assert diff.find_element(By.TAG_NAME, "del").text.strip() == "- Be brief."
    assert diff.find_element(By.TAG_NAME, "ins").text.strip() == "+ Be warm."
    nodes["write"].click()
    assert browser.find_element(By.CSS_SELECTOR, ":target") == diff


def test_markup_stays_text_and_nothing_is_fetched(browser, project):
    project.edit("research, write,", "research, ('<b>é</b>'.replace('/', ''), write),")
    project.edit("Be brief.", "<i>Be</i> brief.")
    project.edit('f"Send {', f'{MARKUP!r} + f" {{')
    project.pause(MARKUP)
    project.edit("brief.", MARKUP.replace('"', '\\"'))

    nodes = open_page(browser, project, MARKUP, "--graph", "shop:graph")

    assert browser.title == browser.find_element(By.TAG_NAME, "h1").text == f"Thread {MARKUP}"
    assert browser.find_element(By.TAG_NAME, "ins").text.strip() == f"+ <i>Be</i> {MARKUP}"
    assert MARKUP[:60] in browser.find_element(By.ID, "timeline").text
    assert "<b>é<b>" in nodes
    assert browser.find_elements(By.CSS_SELECTOR, "script, img, b, i, link, [src]") == []
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_branches_and_loops_leave_the_boxes_apart(browser, project):
    project.edit(
        "graph = ",
        "for name in ('a', 'a_much_longer_name_than_most', 'c'):\n"
        "    builder.add_node(name, send).add_edge('research', name)\n"
        "builder.add_edge('c', 'send')\n"
        "builder.add_conditional_edges('send', lambda s: [], ['write', 'send'])\n"
        "graph = ",
    )
    project.pause("t")
    nodes = open_page(browser, project, "t", "--graph", "shop:graph")
    boxes = [node.find_element(By.TAG_NAME, "rect").rect for node in nodes.values()]
    for one, other in combinations(boxes, 2):
        left, right = sorted((one, other), key=lambda box: box["x"])
        assert one["y"] != other["y"] or left["x"] + left["width"] < right["x"]
    for node, box in zip(nodes.values(), boxes, strict=True):
        assert node.find_element(By.TAG_NAME, "text").rect["width"] < box["width"]
    assert len(browser.find_elements(By.CSS_SELECTOR, ".edge")) == 10


def test_without_a_graph_it_draws_the_way_taken(browser, project):
    project.pause("t")
    project.run("invalidate", "t", "--node", "write", "--yes")
    assert states_of(open_page(browser, project, "t")) == {
        **{"start": "ahead", "research": "reused", "write": "stale", "review": "waiting"}
    }


def test_a_node_that_is_gone_is_still_drawn(browser, project):
    project.pause("t")
    project.edit("review, send]", "('approve', review), send]")
    nodes = open_page(browser, project, "t", "--graph", "shop:graph")
    assert "gone" in nodes["review"].text and states_of(nodes)["approve"] == "ahead"
