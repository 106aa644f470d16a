from functools import cached_property

from django.urls import reverse

from apps.chargeback.books import Book
from apps.chargeback.drafting import book_of
from apps.chargeback.models import Month
from apps.chargeback.sources import Sources
from apps.common.permissions import Permission
from apps.common.views import Crumb, Titled


class OneMonth(Titled):
    permission = Permission.VIEW_COSTS

    @cached_property
    def month(self) -> Month:
        return Month.objects.of(self.kwargs["month"])

    @cached_property
    def sources(self) -> Sources:
        return Sources()

    @cached_property
    def book(self) -> Book:
        return book_of(self.month, self.sources)

    @property
    def title(self) -> str:
        return str(self.month)

    @property
    def crumbs(self) -> list[Crumb]:
        return [("Months", reverse("billing-months")), (str(self.month), self.month.get_absolute_url())]
