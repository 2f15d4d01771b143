import ast
import time
from concurrent.futures import ThreadPoolExecutor

from gradblame.intake.trees import parse_tree


class YieldsWhenCollected:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        time.sleep(0.001)


def test_threads_can_parse_while_the_collector_runs():
    def statements(depth):
        YieldsWhenCollected()
        tree = parse_tree(f"x = {'[' * depth}1{']' * depth}\n" * 200)
        return sum(isinstance(each, ast.Assign) for each in tree.body)

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(statements, range(1, 33))) == {200}
