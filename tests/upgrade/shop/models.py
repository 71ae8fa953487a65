from django.db import models


class Entry(models.Model):
    """A line of the shop's books. It refers to a run, as a user's rows may."""

    id = models.BigAutoField(primary_key=True)
    run = models.ForeignKey("smith_django.Run", models.CASCADE, related_name="+")
    text = models.TextField()

    def __str__(self):
        return self.text
