"""The workers on the Operations page, in Chromium."""

from playwright.sync_api import expect

from cluster.stores import in_a_folder
from console.test_browser import logged_in
from node.pacs import send


@in_a_folder
def test_the_page_follows_the_workers_and_the_broker(chromium, pool, archive, new_slide):
    node = pool.node(archive.port)
    with logged_in(chromium, node, "/operations") as page:
        page.get_by_role("link", name="Operations").click()
        card = page.get_by_role("region", name="Workers")
        expect(card).to_contain_text("No worker of Fimbria")
        expect(page.locator("#trouble")).to_have_text("1")

        busy = pool.worker(held=True)
        send(node.port, new_slide().paths)
        node.await_analysis()
        idle = pool.worker()
        expect(card.locator(".entry", has_text=busy.name)).to_contain_text("busySlide 1")
        expect(card.locator(".entry", has_text=idle.name)).to_contain_text("drawn on cpu")
        idle.kill()
        expect(card.locator(".entry", has_text=idle.name)).to_contain_text("lost")
        pool.broker.kill()
        expect(card.locator(".entry", has_text="Broker")).to_contain_text("down")
