from capi.building import TIME_TO_COMPILE


def pytest_itemcollected(item):
    item.add_marker(TIME_TO_COMPILE)
