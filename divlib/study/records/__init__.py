"""What runs leave behind."""

from divlib.study.records.measures import Measure
from divlib.study.records.record import FORMAT, TABLES, Record
from divlib.study.records.store import SHIPPED, Store

__all__ = ["FORMAT", "SHIPPED", "TABLES", "Measure", "Record", "Store"]
