"""What runs leave behind."""

from divlib.study.records.record import FORMAT, SHIPPED, TABLES, Record, Store

__all__ = ["FORMAT", "SHIPPED", "TABLES", "Record", "Store"]
